package main

func Example() {
	main()
	// Output: verified 40 bytes; the last is 39
}
