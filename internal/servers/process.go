package servers

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/warren/warren/internal/wait"
)

// Process is a server and its children.
type Process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

// Start runs cmd in a process group of its own, appending its output to the file log.
func Start(cmd *exec.Cmd, log string) (*Process, error) {
	if err := checkSystem(); err != nil {
		return nil, err
	}
	out, err := os.OpenFile(log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	if err != nil {
		return nil, err
	}
	defer out.Close()
	cmd.Stdout, cmd.Stderr = out, out
	joinGroup(cmd, 0)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	// A test that panics or times out runs no cleanup. The guard joins the group
	// and ends it when its input closes, which this program's death does too.
	guard := exec.Command("sh", "-c", "read _; kill -KILL 0") //nolint:noctx // it ends with the server
	joinGroup(guard, cmd.Process.Pid)
	lifeline, err := guard.StdinPipe()
	if err == nil {
		err = guard.Start()
	}
	if err != nil {
		kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
		return nil, err
	}
	p := &Process{cmd: cmd, log: log, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait()
		_ = lifeline.Close()
		_ = guard.Wait()
	}()
	return p, nil
}

// Await calls ready until it returns nil, for at most three minutes.
func (p *Process) Await(ctx context.Context, ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	for {
		err := ready(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-p.exited:
			cancel()
		default:
		}
		if !wait.Sleep(ctx, 100*time.Millisecond) {
			out, _ := os.ReadFile(p.log)
			return fmt.Errorf("%s did not come up: %w\n%s", p.cmd.Path, err, out[max(0, len(out)-4000):])
		}
	}
}

// Stop sends sig to the server and waits for it to exit. SIGKILL goes to its children too.
func (p *Process) Stop(sig syscall.Signal) {
	select {
	case <-p.exited:
		return
	default:
	}
	pid := p.cmd.Process.Pid
	if sig == syscall.SIGKILL {
		pid = -pid
	}
	kill(pid, sig)
	<-p.exited
}
