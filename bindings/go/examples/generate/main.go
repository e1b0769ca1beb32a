// Generate streams a model's reply to a prompt.
//
//	go run ./examples/generate MODEL_FOLDER "Once upon a time"
//
// Add a prefill node's HOST:PORT and the key file to have the prompt computed there. With a leading
// --ids it prints the token ids, one per line, in place of the text.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"

	"kvsafe.invalid/kvsafe"
)

func main() {
	args := os.Args[1:]
	printIDs := len(args) > 0 && args[0] == "--ids"
	if printIDs {
		args = args[1:]
	}
	if len(args) != 2 && len(args) != 4 {
		fmt.Fprintf(os.Stderr, "usage: %s [--ids] MODEL_FOLDER PROMPT [HOST:PORT KEY_FILE]\n",
			os.Args[0])
		os.Exit(2)
	}
	outcome, err := generate(args, printIDs)
	if outcome.State == 0 { // It was never submitted.
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	fmt.Fprintf(os.Stderr, "\n%v: %s\n", outcome.State, outcome.Message)
	if err != nil {
		os.Exit(1)
	}
}

func generate(args []string, printIDs bool) (none kvsafe.Outcome, err error) {
	config := kvsafe.NodeConfig{ModelPath: args[0]}
	if len(args) == 4 {
		config.Network.KeyFile = args[3]
	}
	if config.Tokenizer, err = kvsafe.OpenTokenizer(args[0]); err != nil {
		return none, err
	}
	defer config.Tokenizer.Close()
	node, err := kvsafe.NewNode(config)
	if err != nil {
		return none, err
	}
	defer node.Close()
	if len(args) == 4 {
		if _, err := node.AddPrefill(args[2]); err != nil {
			return none, err
		}
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	request, err := node.SubmitText(ctx, args[1], kvsafe.RequestOptions{MaxTokens: 32})
	if err != nil {
		return none, err
	}
	defer request.Close()
	for {
		token, err := request.Recv()
		switch {
		case err != nil:
			return request.Wait()
		case printIDs:
			fmt.Println(token.ID)
		default:
			fmt.Print(token.Text)
		}
	}
}
