package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// installation is where a RabbitMQ's programs are.
type installation struct {
	sbin    string // the directory of rabbitmq-server and rabbitmqctl
	epmd    string // Erlang's port mapper; the rest of Erlang is beside it
	version string
}

// findRabbitMQ returns the machine's own RabbitMQ if it has that version, and
// otherwise one from conda-forge. With no version, any supported one will do.
func findRabbitMQ(ctx context.Context, version string) (installation, error) {
	if err := checkSystem(); err != nil {
		return installation{}, err
	}
	own, ownErr := installedRabbitMQ()
	if ownErr == nil && (version == "" || strings.HasPrefix(own.version+".", version+".")) {
		return own, nil
	} else if ownErr == nil {
		ownErr = fmt.Errorf("the installed one is %s", own.version)
	}
	prefix, err := Install(ctx, "rabbitmq-server="+cmp.Or(version, "4.2"))
	if err != nil {
		return installation{}, fmt.Errorf("%w, and %w", err, ownErr)
	}
	return installation{sbin: filepath.Join(prefix, "lib", "rabbitmq", "sbin"), epmd: filepath.Join(prefix, "bin", "epmd")}, nil
}

var installedRabbitMQ = sync.OnceValues(func() (installation, error) {
	// What Debian and Red Hat put on the PATH changes to the user of the system's own node.
	packaged, _ := exec.LookPath("/usr/lib/rabbitmq/bin/rabbitmq-server")
	onPath, _ := exec.LookPath("rabbitmq-server")
	epmd, _ := exec.LookPath("epmd")
	server, err := filepath.EvalSymlinks(cmp.Or(packaged, onPath))
	if err != nil || packaged+onPath == "" || epmd == "" {
		return installation{}, errors.New("rabbitmq-server and Erlang are not on the PATH")
	}
	home, err := os.MkdirTemp("", "warren-rabbitmqctl-")
	if err != nil {
		return installation{}, err
	}
	defer os.RemoveAll(home)
	ask := exec.CommandContext(context.Background(), filepath.Join(filepath.Dir(server), "rabbitmqctl"), "version") // it contacts no node
	ask.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "LANG=C.UTF-8"}
	out, err := ask.Output()
	if err != nil {
		return installation{}, fmt.Errorf("the installed rabbitmqctl does not run: %w", err)
	}
	found := installation{sbin: filepath.Dir(server), epmd: epmd, version: strings.TrimSpace(string(out))}
	var major, minor int
	if _, err := fmt.Sscanf(found.version, "%d.%d", &major, &minor); err != nil || major*100+minor < 313 {
		return installation{}, fmt.Errorf("the installed one is %s, and not 3.13 or later", found.version)
	}
	return found, nil
})
