package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/plaintext"
	"github.com/ciresk/ciresk/frontend/render"
)

// A call is one run of a command.
type call struct {
	Program
	// ctx ends at the first interrupt.
	ctx   context.Context
	flags *urfave.Context
	root  *urfave.Command
	// name is the command without the program, such as "ci logs".
	name      string
	json      bool
	requestID string
	// resume is the next command if this one ends in an error.
	resume   string
	answered bool
	out, err stream
}

// arg returns a positional argument, or "". Their number has been checked against ArgsUsage.
func (c *call) arg(i int) string { return c.flags.Args().Get(i) }

// notef writes a line of progress or advice to standard error.
func (c *call) notef(format string, args ...any) {
	fmt.Fprintln(c.Stderr, plaintext.Clean(fmt.Sprintf(format, args...)))
}

func (c *call) noteBudget(b *api.Budget) {
	if b != nil {
		c.notef("%s", render.BudgetLine(*b))
	}
}

// respond prints a command's one answer: the envelope under --json, and
// otherwise what human writes, followed by the next command.
func respond[T any](c *call, reply api.Reply[T], human func(w io.Writer)) error {
	if c.json {
		return writeEnvelope(c, reply, nil)
	}
	c.answered = true
	// The budget comes first, so that the two streams read together still end in the next command.
	c.noteBudget(reply.Budget)
	var text bytes.Buffer
	human(&text)
	render.Next(&text, reply.Next, c.out.style)
	_, err := c.Stdout.Write(text.Bytes())
	return err
}

// answer is respond for data that did not come from the cell.
func answer[T any](c *call, data T, next string, human func(w io.Writer)) error {
	return respond(c, api.Reply[T]{Data: data, Next: next}, human)
}

func writeEnvelope[T any](c *call, reply api.Reply[T], failure *api.Error) error {
	c.answered = true
	var text bytes.Buffer
	enc := json.NewEncoder(&text)
	enc.SetEscapeHTML(false)
	err := enc.Encode(api.Envelope[T]{
		SchemaVersion: api.SchemaVersion, Command: c.name, RequestID: c.requestID, Reply: reply, Error: failure,
	})
	if err != nil {
		return err
	}
	// Spelled this way, the guard against workflow commands leaves the value as it is.
	_, err = c.Stdout.Write(bytes.ReplaceAll(text.Bytes(), []byte("##["), []byte(`##\u005b`)))
	return err
}
