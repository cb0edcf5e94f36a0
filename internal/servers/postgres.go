package servers

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

// nobody is the user that PostgreSQL runs as in place of root, which it refuses.
const nobody = 65534

// PostgreSQL is one throwaway server, with its default settings for durability.
type PostgreSQL struct {
	Port int

	dir, prefix string
	server      *Process
}

// URL is where clients connect to a database. There is one named postgres.
func (p *PostgreSQL) URL(database string) string {
	return fmt.Sprintf("postgres://postgres@127.0.0.1:%d/%s?sslmode=disable", p.Port, database)
}

// Start starts the server, or starts it again with its data, and waits until it
// takes connections. Call Remove afterwards even if it fails.
func (p *PostgreSQL) Start(ctx context.Context) error {
	if p.dir == "" {
		if err := p.setUp(ctx); err != nil {
			return err
		}
		return p.start(ctx)
	}
	// The children of a killed server keep it from starting until they notice and exit.
	for deadline := time.Now().Add(30 * time.Second); ; {
		if err := p.start(ctx); err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}

func (p *PostgreSQL) start(ctx context.Context) (err error) {
	port := strconv.Itoa(p.Port)
	cmd := p.command(context.WithoutCancel(ctx), "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "")
	if p.server, err = Start(cmd, filepath.Join(p.dir, "server.log")); err != nil {
		return err
	}
	return p.server.Await(ctx, func(ctx context.Context) error {
		return p.command(ctx, "pg_isready", "-h", "127.0.0.1", "-p", port, "-U", "postgres").Run()
	})
}

// Stop ends the server with a signal, and keeps its data.
func (p *PostgreSQL) Stop(sig syscall.Signal) {
	if p.server != nil {
		p.server.Stop(sig)
	}
}

// Remove ends the server and deletes its data.
func (p *PostgreSQL) Remove() {
	p.Stop(syscall.SIGQUIT) // at once, but with its children and its shared memory
	if p.dir != "" {
		_ = os.RemoveAll(p.dir)
	}
}

func (p *PostgreSQL) command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(p.prefix, "bin", name), args...)
	cmd.Dir, cmd.Env = p.dir, []string{"LANG=C", "TZ=GMT", "PATH=" + os.Getenv("PATH")}
	if os.Geteuid() == 0 {
		runAs(cmd, nobody)
	}
	return cmd
}

func (p *PostgreSQL) setUp(ctx context.Context) (err error) {
	const spec = "postgresql=18"
	if p.dir, err = os.MkdirTemp("", "warren-postgres-"); err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		p.prefix, err = Install(ctx, spec)
	} else if err = os.Chown(p.dir, nobody, nobody); err == nil {
		p.prefix, err = installIn(ctx, "/var/cache", spec) // root's own cache is closed to others
	}
	if err != nil {
		return err
	}
	p.Port = FreePort()
	out, err := p.command(ctx, "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync").CombinedOutput()
	if err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, out)
	}
	return nil
}
