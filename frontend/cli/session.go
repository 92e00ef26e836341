package cli

import (
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/connect"
)

// cell returns a client of the chosen cell, and starts the local one if need be.
func (c *call) cell() (*client.Client, error) {
	return connect.CellFor(c.ctx, connect.Options{Notef: c.notef})
}
