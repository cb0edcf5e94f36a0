package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/internal/rabbittest"
)

func TestFlagsReadAsSettingsDo(t *testing.T) {
	for line, want := range map[string]string{
		"--delay 7d":     "168h0m0s 0 false",
		"--delay PT30S":  "30s 0 false",
		"--priority 010": "0s 10 false",
		"--json=yes":     "0s 0 true",
		"--json=off":     "0s 0 false",
		"--json":         "0s 0 true",
	} {
		var delay time.Duration
		var priority uint8
		var json bool
		cmd := &cobra.Command{}
		cmd.Flags().DurationVar(&delay, "delay", 0, "")
		cmd.Flags().Uint8Var(&priority, "priority", 0, "")
		cmd.PersistentFlags().BoolVar(&json, "json", false, "")
		readFlagsAsSettings(cmd)
		rabbittest.Must(t, cmd.ParseFlags(strings.Fields(line)))
		if got := fmt.Sprint(delay, priority, json); got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
	for line, want := range map[string]string{
		"publish q b --delay 30":     `"30" for "--delay" flag: it needs a unit`,
		"publish q b --ttl soon":     "it is not a duration such as",
		"publish q b --ttl 0":        "--ttl cannot be 0",
		"publish q b --priority 256": "it is out of range",
		"dlq list q --json=maybe":    "it is not true or false",
		"dlq list q --wait 1week":    "it is not a duration such as",
	} {
		shell{t: t}.run(line, exitUsage, want)
	}
	if help := (shell{t: t}).run("publish --help", 0, "(default 30s)"); strings.Contains(help, "(default 0") || strings.Contains(help, "(default false") {
		t.Errorf("help shows defaults that are zero:\n%s", help)
	}
}

func TestASpringFileWithOnlyAConnection(t *testing.T) {
	sh := shell{t: t}
	b, work, dlq := withLetters(t, "declined")
	path := sh.file("application.yml", "info.version: @project.version@\n---\n"+
		"spring.config.activate.on-profile: prod\nspring.rabbitmq.addresses: "+rabbittest.URL(t))
	f := " --profile prod -f " + path
	sh.run("status "+work+f, 0, "Connecting to $AMQP_URL, and not as")

	t.Setenv("AMQP_URL", "")
	sh.run("status"+f, 0, "RabbitMQ "+b.Status().Version, "no queues")
	sh.run("status "+dlq+f, 0, dlq)
	sh.run("dlq list "+dlq+f, 0, "declined")
	sh.run("publish "+work+" body --id m7"+f, 0, "Published m7")
	if got := rabbittest.Take(t, b, work, 1)[0].ID; got != "m7" {
		t.Errorf("got %s", got)
	}
	sh.run("topology check"+f, exitUsage, "has no topology under rabbitmq.auto-config")

	t.Setenv("WARREN_FILE", path)
	t.Setenv("WARREN_BROKER_NAME", "on-call")
	sh.run("dlq list --profile prod "+dlq, 0, "declined", "$WARREN_BROKER_NAME overrides")
}
