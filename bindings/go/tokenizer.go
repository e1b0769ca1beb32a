package kvsafe

// #include <kvsafe.h>
import "C"

// Tokenizer turns text into tokens and back.
type Tokenizer struct{ h *handle[C.kvsafe_tokenizer] }

func releaseTokenizer(id C.kvsafe_tokenizer, err *C.kvsafe_error) C.kvsafe_code {
	return C.kvsafe_tokenizer_release(id, err)
}

// OpenTokenizer loads tokenizer.json from a Hugging Face checkpoint folder.
func OpenTokenizer(modelPath string) (*Tokenizer, error) {
	h, err := open(releaseTokenizer, func(c *call, id *C.kvsafe_tokenizer) C.kvsafe_code {
		return C.kvsafe_tokenizer_create(c.string("modelPath", modelPath), id, c.err)
	})
	if err != nil {
		return nil, err
	}
	return &Tokenizer{h}, nil
}

// EncodeFlags change what [Tokenizer.Encode] does.
type EncodeFlags uint32

const (
	// EncodeBare leaves out the tokens that the tokenizer adds, such as one that begins a sequence.
	EncodeBare EncodeFlags = C.KVSAFE_ENCODE_BARE
	// EncodeLiteral treats a special token's spelling as ordinary text. Use it for end users' text.
	EncodeLiteral EncodeFlags = C.KVSAFE_ENCODE_LITERAL
)

// Encode turns at most 64 MiB of UTF-8 into tokens.
func (t *Tokenizer) Encode(text string, flags EncodeFlags) ([]uint32, error) {
	// Few texts have more tokens than this, and those are encoded twice.
	return readArray(len(text)/2+16, func(c *call, to output[uint32]) C.kvsafe_code {
		return C.kvsafe_tokenizer_encode(t.h.use(c), c.bytes(text), C.size_t(len(text)),
			C.uint32_t(flags), (*C.uint32_t)(to.first), to.room, to.count, c.err)
	})
}

// Decode turns tokens into valid UTF-8, exactly as a reply's would be.
func (t *Tokenizer) Decode(tokens []uint32) (string, error) {
	text, err := readArray(8*len(tokens), func(c *call, to output[C.char]) C.kvsafe_code {
		return C.kvsafe_tokenizer_decode(t.h.use(c), words(tokens), count(tokens), to.first,
			to.room, to.count, c.err)
	})
	return string(asBytes(text)), err
}

// Close releases the tokenizer. A node that was given it keeps it.
func (t *Tokenizer) Close() error { return t.h.close() }
