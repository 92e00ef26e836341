package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
)

const errBusy = syscall.ETXTBSY

// RunDirect runs a command without isolation or caps, with the worker's own
// rights. It ends the command's process group when the command or ctx ends.
func RunDirect(ctx context.Context, c *Command) (Exit, error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return Exit{}, err
	}
	defer null.Close()
	var p *os.Process
	err = startProgram(c, func(program string) (err error) {
		p, err = os.StartProcess(program, c.Args, &os.ProcAttr{
			Dir: c.Dir, Env: append([]string{}, c.Env...), Files: []*os.File{null, c.Stdout, c.Stderr}, Sys: ownGroup(),
		})
		return err
	})
	if err != nil {
		return Exit{}, err
	}
	g, err := groupOf(p)
	if err != nil {
		killErr := p.Kill()
		_, waitErr := p.Wait()
		return Exit{}, fmt.Errorf("track the command's processes: %w", errors.Join(err, killErr, waitErr))
	}
	var exit Exit
	stopped := make(chan struct{})
	keep := context.AfterFunc(ctx, func() {
		defer close(stopped)
		exit.Killed = !g.terminate()
		g.kill()
	})
	state, err := p.Wait()
	if !keep() {
		<-stopped
	}
	g.kill()
	g.close()
	if err != nil {
		return Exit{}, fmt.Errorf("wait for the command: %w", err)
	}
	exit.Code = exitCode(state.Sys().(syscall.WaitStatus))
	return exit, nil
}

func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
