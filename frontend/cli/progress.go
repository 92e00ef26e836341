package cli

import (
	"fmt"
	"io"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/render"
)

// progress is what standard error shows between the command and its answer:
// the job's id as soon as there is one, and on a terminal a live picture.
type progress struct {
	call      *call
	w         io.Writer
	live      *render.Live
	jobID     string
	announced bool
}

// newProgress starts with the job's id if that is known already.
func (c *call) newProgress(jobID string) *progress {
	p := &progress{call: c, w: c.Stderr}
	if c.err.terminal != nil {
		p.live = render.NewLive(c.Stderr, c.err.style, c.err.rows)
		p.w = p.live
	}
	if jobID != "" {
		p.follow(jobID)
	}
	return p
}

func (p *progress) follow(jobID string) {
	p.jobID, p.call.resume = jobID, "ciresk ci wait "+jobID
}

func (p *progress) upload(done, total int64) {
	if p.live != nil {
		p.live.Upload(done, total)
	}
}

func (p *progress) change(s api.Summary) {
	if !p.announced {
		p.announced = true
		p.follow(s.ID)
		fmt.Fprintln(p.w, "job", render.Line(s.ID))
	}
	if p.live != nil {
		p.live.Job(s)
	}
}

func (p *progress) close() {
	if p.live != nil {
		p.live.Close()
	}
}
