"""The regular expressions that cut free text into words.

`data/list_text.py` applies them. They are in RE2's syntax, so that an exported TensorFlow model can
apply the same ones.
"""

# Chinese, Japanese, Thai, Lao, Khmer and Burmese put no spaces between words. \x{30FC} lengthens a kana.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\x{30FC}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"

# Pairs of a pattern and its replacement. Applied in order to lower-case text, they leave a space
# between any two words.
WORD_REWRITES = (
    (r"[^\pL\pM\pN]+", " "),
    (f"[{UNSPACED}]+", r" \0 "),
    # In unspaced scripts, each character is a word, and so is each pair of neighbours. Tripling
    # the characters does both: "abc" becomes "a a ab b bc c c".
    (f"[{UNSPACED}]", r"\0 \0 \0"),
)
