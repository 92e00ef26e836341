package setup

import (
	"errors"
	"strings"
)

// A block is our lines in a file of the user's, between two marks.
type block struct{ begin, end string }

var (
	markdownBlock = block{"<!-- ciresk:begin (written by `ciresk ci setup`, which replaces edits) -->", "<!-- ciresk:end -->"}
	hashBlock     = block{"# ciresk:begin (written by `ciresk ci setup`, which replaces edits)", "# ciresk:end"}
)

// find returns -1 if there is no block.
func (b block) find(text string) (from, to int, err error) {
	from, to = strings.Index(text, b.begin), strings.Index(text, b.end)
	if (from < 0) != (to < 0) || to < from || strings.Count(text, b.begin) > 1 {
		return 0, 0, errors.New("its ciresk:begin and ciresk:end marks are not one pair; delete what is left of the block")
	}
	return from, to + len(b.end), nil
}

// put replaces the block, or inserts it at offset with a newline before and,
// unless the text ends without one, after. remove takes exactly those away.
func (b block) put(text, body string, offset int) (string, error) {
	whole := b.begin + "\n" + body + "\n" + b.end
	from, to, err := b.find(text)
	switch {
	case err != nil:
		return "", err
	case from >= 0:
		return text[:from] + whole + text[to:], nil
	case text == "":
		return whole + "\n", nil
	case text[offset-1] != '\n':
		return text + "\n\n" + whole, nil
	}
	return text[:offset] + "\n" + whole + "\n" + text[offset:], nil
}

func (b block) remove(text string) (string, error) {
	from, to, err := b.find(text)
	if err != nil || from < 0 {
		return text, err
	}
	before := text[:from]
	if to == len(text) {
		return strings.TrimSuffix(before, "\n\n"), nil
	}
	if strings.HasSuffix(before, "\n\n") {
		before = before[:len(before)-1]
	}
	return before + strings.TrimPrefix(text[to:], "\n"), nil
}
