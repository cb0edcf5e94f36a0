package servers

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/warren/warren/broker"
)

// RabbitMQ is one throwaway node. Set the first fields, then call Start.
type RabbitMQ struct {
	// Version defaults to $WARREN_TEST_RABBITMQ, and then to that of an installed
	// rabbitmq-server, or else 4.2.
	Version string
	// Config and Advanced are added to rabbitmq.conf and advanced.config.
	Config, Advanced string
	// Management turns on the HTTP API.
	Management bool
	// Plugins lists other plugins to enable.
	Plugins []string
	// Peer is a node whose port mapper this one shares, so that they can cluster.
	Peer *RabbitMQ

	Name           string
	Port, HTTPPort int

	dir, sbin, cookie string
	env               []string
	mapperPort        int
	mapper, server    *Process
}

// URL is where clients connect.
func (r *RabbitMQ) URL() string { return fmt.Sprintf("amqp://guest:guest@127.0.0.1:%d/", r.Port) }

// ManagementURL is the root of the HTTP API.
func (r *RabbitMQ) ManagementURL() string {
	return fmt.Sprintf("http://guest:guest@127.0.0.1:%d", r.HTTPPort)
}

// Start starts the node, or starts it again with its data, and waits until it
// takes connections. Call Remove afterwards even if it fails.
func (r *RabbitMQ) Start(ctx context.Context) (err error) {
	if r.dir == "" {
		if err := r.setUp(ctx); err != nil {
			return err
		}
	}
	if r.server, err = Start(r.command(context.WithoutCancel(ctx), "rabbitmq-server"), filepath.Join(r.dir, "server.log")); err != nil {
		return err
	}
	return r.server.Await(ctx, func(ctx context.Context) error {
		conn, err := broker.Dial(ctx, r.URL())
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// Stop ends the node with SIGTERM or SIGKILL, and keeps its data.
func (r *RabbitMQ) Stop(sig syscall.Signal) {
	if r.server != nil {
		r.server.Stop(sig)
	}
}

// Freeze stops the node where it is, as a paused virtual machine is, until Thaw.
func (r *RabbitMQ) Freeze() { kill(-r.server.cmd.Process.Pid, sigStop) }

// Thaw lets a frozen node go on.
func (r *RabbitMQ) Thaw() { kill(-r.server.cmd.Process.Pid, sigContinue) }

// Isolate cuts the node off from the others of its cluster, while clients still
// reach it. It does so by giving it the wrong cookie for them.
func (r *RabbitMQ) Isolate(ctx context.Context, others ...*RabbitMQ) error {
	return r.evalForEach(ctx, others, "erlang:set_cookie(Node, wrong), erlang:disconnect_node(Node)")
}

// Rejoin undoes Isolate.
func (r *RabbitMQ) Rejoin(ctx context.Context, others ...*RabbitMQ) error {
	return r.evalForEach(ctx, others, "erlang:set_cookie(Node, erlang:get_cookie()), net_kernel:connect_node(Node)")
}

func (r *RabbitMQ) evalForEach(ctx context.Context, nodes []*RabbitMQ, erlang string) error {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = "'" + node.Name + "'"
	}
	_, err := r.Ctl(ctx, "eval", fmt.Sprintf("[begin %s end || Node <- [%s]].", erlang, strings.Join(names, ", ")))
	return err
}

// Remove ends the node and deletes its data.
func (r *RabbitMQ) Remove() {
	r.Stop(syscall.SIGKILL)
	if r.mapper != nil {
		r.mapper.Stop(syscall.SIGKILL)
	}
	if r.dir != "" {
		_ = os.RemoveAll(r.dir)
	}
}

// Ctl runs rabbitmqctl.
func (r *RabbitMQ) Ctl(ctx context.Context, args ...string) (string, error) {
	out, err := r.command(ctx, "rabbitmqctl", args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("rabbitmqctl %q: %w\n%s", args, err, out)
	}
	return string(out), err
}

func (r *RabbitMQ) command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(r.sbin, name), args...)
	cmd.Env, cmd.Dir = r.env, r.dir
	return cmd
}

func (r *RabbitMQ) setUp(ctx context.Context) error {
	programs, err := findRabbitMQ(ctx, cmp.Or(r.Version, os.Getenv("WARREN_TEST_RABBITMQ")))
	if err != nil {
		return err
	}
	if r.dir, err = os.MkdirTemp("", "warren-rabbitmq-"); err != nil {
		return err
	}
	r.sbin = programs.sbin
	r.Port, r.HTTPPort, r.mapperPort = FreePort(), FreePort(), FreePort()
	r.Name = fmt.Sprintf("warren%d@localhost", r.Port)
	cookie := rand.Text()
	if r.Peer != nil {
		r.mapperPort, cookie = r.Peer.mapperPort, r.Peer.cookie
	}
	r.cookie = cookie

	config := fmt.Sprintf("listeners.tcp.1 = 127.0.0.1:%d\ndistribution.listener.interface = 127.0.0.1\nlog.console = true\nlog.file = false\n", r.Port)
	plugins := slices.Clone(r.Plugins)
	if r.Management {
		config += fmt.Sprintf("management.tcp.ip = 127.0.0.1\nmanagement.tcp.port = %d\nmanagement_agent.disable_metrics_collector = true\n", r.HTTPPort)
		plugins = append(plugins, "rabbitmq_management")
	}
	for name, content := range map[string]string{
		"rabbitmq.conf": config + r.Config + "\n", "advanced.config": cmp.Or(r.Advanced, "[]."),
		"enabled_plugins": "[" + strings.Join(plugins, ",") + "].", ".erlang.cookie": cookie,
	} {
		if err := os.WriteFile(filepath.Join(r.dir, name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	r.env = []string{
		"PATH=" + filepath.Dir(programs.epmd) + ":" + os.Getenv("PATH"), "HOME=" + r.dir, "LANG=C.UTF-8",
		"ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT=" + strconv.Itoa(r.mapperPort),
		"RABBITMQ_NODENAME=" + r.Name, "RABBITMQ_DIST_PORT=" + strconv.Itoa(FreePort()),
		"RABBITMQ_CONF_ENV_FILE=" + filepath.Join(r.dir, "rabbitmq-env.conf"), // so that the system's is not read
		"RABBITMQ_CONFIG_FILE=" + filepath.Join(r.dir, "rabbitmq.conf"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + filepath.Join(r.dir, "advanced.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + filepath.Join(r.dir, "enabled_plugins"),
		"RABBITMQ_MNESIA_BASE=" + filepath.Join(r.dir, "data"), "RABBITMQ_LOG_BASE=" + r.dir,
		"RABBITMQ_CTL_ERL_ARGS=-kernel inet_dist_use_interface {127,0,0,1}",
	}
	if r.Peer == nil {
		// Left to Erlang, the port mapper would detach and outlive the node.
		mapper := exec.Command(programs.epmd) //nolint:noctx // Remove ends it
		mapper.Env = r.env
		r.mapper, err = Start(mapper, filepath.Join(r.dir, "epmd.log"))
	}
	return err
}
