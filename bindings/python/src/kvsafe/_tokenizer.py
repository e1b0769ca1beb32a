"""Text to tokens, and back."""

from kvsafe import _abi
from kvsafe._handle import Handle
from kvsafe._integers import Integers, words
from kvsafe._native import StrPath, create, read_array, read_bytes, sized, string


class Tokenizer(Handle):
    """The `tokenizer.json` of a Hugging Face checkpoint folder."""

    _kind = "tokenizer"

    def __init__(self, model: StrPath) -> None:
        super().__init__(create("tokenizer_create", string(model)))

    def encode(self, text: str | bytes, *, bare: bool = False, literal: bool = False) -> list[int]:
        """Turns text into tokens.

        Args:
            bare: Leave out what the tokenizer adds, such as a beginning-of-sequence token.
            literal: Treat a special token's spelling as text. Use this for text from end users.
        """
        data, size = sized(text)
        flags = bare * _abi.ENCODE_BARE | literal * _abi.ENCODE_LITERAL
        # Too small a guess would tokenize everything twice.
        return read_array(
            "I", "tokenizer_encode", self._id, data, size, flags, guess=size + 8
        ).tolist()

    def decode(self, tokens: Integers) -> str:
        """The text that a reply of these tokens would have."""
        packed, count = words(tokens, "tokens")
        return read_bytes("tokenizer_decode", self._id, packed, count, guess=8 * count).decode()
