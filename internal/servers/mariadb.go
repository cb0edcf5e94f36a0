package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
)

// MariaDB is one throwaway server. conda-forge has none, so it runs the system's
// mariadbd, with none of the system's settings or data.
type MariaDB struct {
	Port int

	dir    string
	server *Process
}

// DSN is where go-sql-driver/mysql connects to a database, which may be "".
func (m *MariaDB) DSN(database string) string {
	return fmt.Sprintf("root@tcp(127.0.0.1:%d)/%s", m.Port, database)
}

// Start starts the server and waits until it takes connections. Call Remove
// afterwards even if it fails. The error wraps ErrUnavailable if MariaDB is
// not installed.
func (m *MariaDB) Start(ctx context.Context) (err error) {
	onPath, _ := exec.LookPath("mariadbd")
	inSbin, _ := exec.LookPath("/usr/sbin/mariadbd")
	program := cmp.Or(onPath, inSbin)
	if program == "" {
		return fmt.Errorf("MariaDB is %w: on Debian, install mariadb-server-core", ErrUnavailable)
	}
	if m.dir, err = os.MkdirTemp("", "warren-mariadb-"); err != nil {
		return err
	}
	m.Port = FreePort()
	// With no accounts to check, an empty directory is all that it needs.
	args := []string{
		"--no-defaults", "--skip-grant-tables", "--datadir=" + m.dir, "--socket=" + filepath.Join(m.dir, "socket"),
		"--bind-address=127.0.0.1", "--port=" + strconv.Itoa(m.Port),
	}
	if os.Geteuid() == 0 {
		args = append(args, "--user=root")
	}
	if m.server, err = Start(exec.CommandContext(context.WithoutCancel(ctx), program, args...), filepath.Join(m.dir, "server.log")); err != nil {
		return err
	}
	return m.server.Await(ctx, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", fmt.Sprintf("127.0.0.1:%d", m.Port))
		if err != nil {
			return err
		}
		deadline, _ := ctx.Deadline()
		_ = conn.SetDeadline(deadline)
		_, err = conn.Read(make([]byte, 1)) // its greeting
		return errors.Join(err, conn.Close())
	})
}

// Remove ends the server and deletes its data.
func (m *MariaDB) Remove() {
	if m.server != nil {
		m.server.Stop(syscall.SIGKILL)
	}
	if m.dir != "" {
		_ = os.RemoveAll(m.dir)
	}
}
