"""How text is cut into words. The patterns are RE2's, so exports apply the very same."""

# Chinese, Japanese, Thai, Lao, Khmer and Burmese put no spaces between words. \x{30FC} lengthens a kana.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\x{30FC}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"

# Applied in turn to text in lower case, these leave a space between any two words.
WORD_REWRITES = (
    (r"[^\pL\pM\pN]+", " "),
    (f"[{UNSPACED}]+", r" \0 "),
    # Each such character is a word, and so is each pair of neighbours: "abc" gives "ab" and "bc".
    (f"[{UNSPACED}]", r"\0 \0 \0"),
)
