package faults

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/middleware"
)

// serviceVariable turns the test program into the service that it describes.
const serviceVariable = "WARREN_FAULTS_SERVICE"

const heartbeat = 2 * time.Second

// serviceMain is the child process. It writes entries to its standard output,
// unbuffered, so that what it did before a SIGKILL is on record.
func serviceMain(spec string) error {
	var s service
	if err := json.Unmarshal([]byte(spec), &s); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	record := func(e entry) {
		if err := binary.Write(os.Stdout, binary.BigEndian, e); err != nil {
			os.Exit(1)
		}
	}
	log := slog.New(slog.NewTextHandler(quiet{os.Stderr}, nil))
	b, err := broker.Dial(ctx, "", broker.Config{Addresses: s.Addresses, Heartbeat: heartbeat, Logger: log}, broker.Use(middleware.Outgoing()...))
	if err != nil {
		return err
	}
	defer b.Close()
	router := s.router(b, log, record)
	var pulses sync.WaitGroup
	defer pulses.Wait()
	defer stop()
	pulses.Go(func() { // also how an orphan learns that nobody is reading
		for wait.Sleep(ctx, 100*time.Millisecond) {
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			pulse := entry{Event: unready, Instance: s.Instance, N: uint32((memory.Sys - memory.HeapReleased) >> 10)}
			if router.Health().Ready {
				pulse.Event = ready
			}
			record(pulse)
		}
	})
	return router.Run(ctx)
}

// quiet drops the log lines about the failures that the service makes on purpose.
type quiet struct{ io.Writer }

func (q quiet) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "message_id=") && strings.Contains(string(line), errDeclined.Error()) {
		return len(line), nil
	}
	return q.Writer.Write(line)
}

// transcript collects a log.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *transcript) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *transcript) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *transcript) logger() *slog.Logger { return slog.New(slog.NewTextHandler(quiet{l}, nil)) }

// newTranscript returns a log whose end is shown if the test fails. The flag
// -artifacts keeps the whole of it.
func newTranscript(t *testing.T) *transcript {
	l, file := &transcript{}, filepath.Join(t.ArtifactDir(), time.Now().Format("150405.000000")+".log")
	t.Cleanup(func() {
		text := l.String()
		rt.Must(t, os.WriteFile(file, []byte(text), 0o600))
		if _, report, raced := strings.Cut(text, "DATA RACE"); raced {
			t.Errorf("the service has a data race:%.6000s", report)
		} else if t.Failed() {
			t.Logf("the log ends:\n%s", text[max(0, len(text)-8000):])
		}
	})
	return l
}

// launcher starts child processes. They all write to one pipe, so the ledger
// has their entries in the order in which they happened.
type launcher struct {
	t       *testing.T
	log     *transcript
	entries *os.File
}

func newLauncher(t *testing.T, l *ledger, log *transcript) launcher {
	r, w, err := os.Pipe()
	rt.Must(t, err)
	var reading sync.WaitGroup
	reading.Go(func() {
		defer r.Close()
		var e entry
		for in := bufio.NewReader(r); binary.Read(in, binary.BigEndian, &e) == nil; {
			l.record(e)
		}
	})
	t.Cleanup(func() {
		_ = w.Close()
		reading.Wait()
	})
	return launcher{t, log, w}
}

// process is a running service.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	exited chan struct{}
}

func (l launcher) start(s service) *process {
	spec, err := json.Marshal(s)
	rt.Must(l.t, err)
	program, err := os.Executable()
	rt.Must(l.t, err)
	p := &process{l.t, exec.Command(program), make(chan struct{})}
	p.cmd.Env = append(os.Environ(), serviceVariable+"="+string(spec), "GORACE=atexit_sleep_ms=0")
	p.cmd.Stdout, p.cmd.Stderr = l.entries, l.log
	rt.Must(l.t, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // ProcessState has the result
	}()
	l.t.Cleanup(p.kill)
	return p
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// stop shuts the service down, and expects it to exit cleanly.
func (p *process) stop() {
	p.t.Helper()
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	if rt.Receive(p.t, p.exited); !p.cmd.ProcessState.Success() {
		p.t.Fatalf("the service ended with %v", p.cmd.ProcessState)
	}
}
