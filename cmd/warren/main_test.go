package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

// shell runs command lines.
type shell struct {
	t     *testing.T
	stdin string
}

// run checks the exit code, and that the output holds all of want. It returns stdout.
func (s shell) run(line string, code int, want ...string) string {
	s.t.Helper()
	var stdout, stderr strings.Builder
	a := &app{stdin: io.MultiReader(strings.NewReader(s.stdin)), stdout: &stdout, stderr: &stderr} // as from a pipe
	got, output := a.run(s.t.Context(), strings.Fields(line)), stdout.String()+stderr.String()
	if got != code {
		s.t.Fatalf("warren %s: exit code %d, want %d\n%s", line, got, code, output)
	}
	for _, text := range want {
		if !strings.Contains(output, text) {
			s.t.Errorf("warren %s: want %q in\n%s", line, text, output)
		}
	}
	return stdout.String()
}

func (s shell) file(name, content string) string {
	path := filepath.Join(s.t.TempDir(), name)
	rabbittest.Must(s.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// withLetters declares a queue, and puts a letter for each cause in its dead-letter queue.
func withLetters(t *testing.T, causes ...string) (b *broker.Conn, work, dlq string) {
	b, work = rabbittest.Dial(t, rabbittest.URL(t)), rabbittest.Name(t)
	rabbittest.Must(t, topology.Declare(t.Context(), b, topology.Config{Queues: map[string]topology.Queue{work: {Delays: new(false)}}}))
	for i, cause := range causes {
		rabbittest.Must(t, b.Publish(t.Context(), &broker.Message{
			RoutingKey: work + ".dlq", ID: fmt.Sprint("m", i), Body: []byte("body: " + cause),
			Headers: map[string]any{broker.HeaderOriginalQueue: work, broker.HeaderException: cause},
		}))
	}
	return b, work, work + ".dlq"
}

func TestOnCall(t *testing.T) {
	sh := shell{t: t}
	b, work, dlq := withLetters(t, "order 1 timed out", "declined", "order 2 timed out", "order 3 timed out")
	sh.run("dlq list "+dlq, 0, "4 letters in", "order # timed out", "declined")
	sh.run("dlq list "+work, 0, "0 letters in", fmt.Sprintf("You may have meant %q", dlq))
	var s deadletter.Summary
	rabbittest.Must(t, json.Unmarshal([]byte(sh.run("dlq list --json --since 1h "+dlq, 0)), &s))
	sh.run("dlq show "+dlq+" --group "+s.Groups[1].ID, 0, "m1", "body: declined")
	sh.run("dlq show --json "+dlq+" m2", 0, `"cause": "order 2 timed out"`)
	sh.run("dlq show "+dlq+" --search BODY:DECL", 0, "m1", "Published")
	sh.run("dlq show "+dlq+" m9", exitAttention, "no letter")
	sh.run("dlq list "+dlq+" --until 1d", exitAttention, "no letter")

	sh.run("dlq replay "+dlq+" --cause TIMED --dry-run", 0, "Would replay 3 letters")
	sh.run("dlq replay "+dlq+" --cause timed --count 2 --json", 0, `"replayed": 2`)
	if got := rabbittest.Take(t, b, work, 2); got[0].ID != "m0" || got[1].ID != "m2" {
		t.Errorf("replayed %s and %s", got[0].ID, got[1].ID)
	}

	path := filepath.Join(t.TempDir(), "letters.jsonl")
	sh.run("dlq export --search nowhere "+dlq+" "+path, exitAttention, "no letter")
	sh.run("dlq export "+dlq+" "+path, 0, "Exported 2 letters")
	sh.run("dlq export "+dlq+" "+path, exitFailed, "replaces no file")
	piped := shell{t, sh.run("dlq export --id m1 "+dlq, 0)}
	shell{t, "y\n"}.run("dlq discard --all "+dlq, exitUsage, "Delete 2 letters for good?", "--yes")
	sh.run("dlq discard --all --yes "+dlq, 0, "Discarded 2 letters")
	sh.run("dlq list "+dlq, 0, "0 letters")
	sh.run("dlq import "+dlq+" "+path, 0, "Imported 2 letters")
	piped.run("dlq import "+dlq, 0, "Imported 1 letter.")
	shell{t, `{"v":1}`}.run("dlq import "+dlq, 0)
	sh.run("dlq replay --all "+dlq, exitAttention, "Replayed 3 letters", "1 stayed: its headers do not say")

	sh.run("dlq replay --all --dry-run --to "+work+" "+dlq, 0, "Would replay 1 letter.")
	sh.run("dlq replay --all --to= "+dlq, exitUsage, "--to is empty")

	sh.run("dlq list "+work, exitUsage, "delivery limit of 20", "You may have meant", "--accept-risk")
	sh.run("dlq list --accept-risk "+work, 0, "3 letters")
	sh.run("dlq list "+work+".typo", exitFailed, "does not exist")
	rabbittest.Must(t, deadletter.Queue{Broker: b, Name: dlq}.Browse(t.Context(), deadletter.Filter{}, func(*deadletter.Letter) error {
		sh.run("dlq list --wait 1ms "+dlq, exitBusy, "someone else")
		return nil
	}))
}

func TestWrongUsageTouchesNothing(t *testing.T) {
	b, _, dlq := withLetters(t, "declined")
	for line, want := range map[string]string{
		"dlq discard -y Q":                     "say which letters",
		"dlq discard -y Q --all=false":         "say which letters",
		"dlq discard -y Q --all --cause x":     "say which letters",
		"dlq discard -y Q --cause=":            "it is empty",
		"dlq discard -y Q --cause a --cause d": "only once",
		"dlq discard -y Q --count 0":           "from 1",
		"dlq discard -y Q --since 01/02/2026":  "such as 2026-03-01",
		"dlq discard -y Q m7 --all":            "usage: warren dlq discard",
		"dlq replay Q --all --rate -1":         "--rate",
		"dlq repaly Q":                         `did you mean "replay"`,
		"topology check":                       "-f",
	} {
		shell{t: t}.run(strings.Replace(line, "Q", dlq, 1), exitUsage, want)
	}
	rabbittest.AwaitDepth(t, b, dlq, 1)
}

func TestContentStaysText(t *testing.T) {
	const hostile = "a\x1b[2J\u009b\u202e\rb"
	_, _, dlq := withLetters(t, hostile)
	for _, line := range []string{"dlq list", "dlq show", "dlq list --json", "dlq show --json"} {
		if out := (shell{t: t}).run(line+" "+dlq, 0, `\u202e`); strings.ContainsAny(out, "\x1b\u009b\u202e\r") {
			t.Errorf("%s wrote %q", line, out)
		}
	}
	var out strings.Builder
	w := &inertLines{to: &out}
	for _, c := range []byte("\"é\u009b\"\n") {
		_, _ = w.Write([]byte{c})
	}
	if out.String() != `"é\u009b"`+"\n" {
		t.Errorf("export would write %q to a terminal", out.String())
	}
}

func TestPasswordIsNeverShown(t *testing.T) {
	u, err := url.Parse(rabbittest.URL(t))
	rabbittest.Must(t, err)
	u.User = url.UserPassword("nobody", "hunter2")
	for _, address := range []string{u.String(), "amqp://nobody:hunter2/@" + u.Host} {
		t.Setenv("AMQP_URL", address)
		var out strings.Builder
		if code := (&app{stdout: &out, stderr: &out}).run(t.Context(), []string{"status", "q"}); code != exitFailed || strings.Contains(out.String(), "hunter2") {
			t.Errorf("exit code %d: %s", code, out.String())
		}
	}
}

func TestParseTime(t *testing.T) {
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"90m":                  "Mar 10 09:30:00 to Mar 10 09:30:00",
		"2d":                   "Mar  8 11:00:00 to Mar  8 11:00:00",
		"2026-03-02":           "Mar  1 23:00:00 to Mar  2 22:59:59",
		"2026-03-02 14:30":     "Mar  2 13:30:00 to Mar  2 13:30:59",
		"2026-03-02T14:30:05Z": "Mar  2 14:30:05 to Mar  2 14:30:05",
	} {
		first, last, err := parseTime(text, now)
		if got := first.UTC().Format(time.Stamp) + " to " + last.UTC().Format(time.Stamp); got != want || err != nil {
			t.Errorf("%s: got %s, %v; want %s", text, got, err, want)
		}
	}
}

const shop = `
exchanges:
  orders: {}
queues:
  billing: {}
  private: {exclusive: true, dead-letter-enabled: false}
bindings:
  new: {exchange: orders, queue: billing, routing-key: 'order.#."<b>'}
  own: {exchange: orders, queue: private, routing-key: x}
`

func TestTopology(t *testing.T) {
	v, sh := rabbittest.NewVHost(t), shell{t: t}
	t.Setenv("AMQP_URL", v.URL)
	f := " -f " + sh.file("shop.yml", shop)
	sh.run("topology check"+f, 0, "2 exchanges, 3 queues and 3 bindings")
	sh.run("topology check -f "+sh.file("bad.yml", "queues:\n  a: {durabel: true}"), exitFailed, "bad.yml:2", "durabel")
	sh.run("topology graph"+f, 0, "flowchart LR", `n0{{"orders (topic)"}}`, `n0 -->|"order.#35;.#34;#60;b#62;"| n1`, `n1 -.->|"dead letters"| n3`)
	for range 2 {
		sh.run("topology plan"+f, exitAttention, "0 present", "warren.delay.*", "cannot read bindings")
	}
	sh.run("status"+f, exitAttention, "does not exist")
	sh.run("topology apply"+f, 0, "created", "left to its service")
	sh.run("topology plan"+f, 0, " 0 missing")
	changed := " -f " + sh.file("shop.yml", strings.Replace(shop, "billing: {}", "billing: {ttl: 1s}\n  extra: {}", 1))
	sh.run("topology apply"+changed, exitFailed, "x-message-ttl")
	sh.run("topology plan --json"+changed, exitAttention, `"status": "conflicting"`, `"status": "missing"`)

	shell{t, `{"id":7}`}.run(`publish -e orders order.new."<b> -H tenant=acme --id m7`, 0, "Published m7")
	sh.run("publish -e orders unbound body", exitFailed, "no queue would receive it")
	t.Setenv("WARREN_QUEUES", "billing")
	sh.run("status --json", 0, `"messages": 1`, `"name": "billing.dlq"`)
	sh.run("__complete dlq list b", 0, "billing.dlq")
	m := rabbittest.Take(t, rabbittest.Dial(t, v.URL), "billing", 1)[0]
	if string(m.Body) != `{"id":7}` || m.ContentType != "application/json" || m.Headers["tenant"] != "acme" {
		t.Errorf("got %+v", m)
	}
}

func TestSpringFile(t *testing.T) {
	sh := shell{t: t}
	path := sh.file("application.yml", `
rabbitmq.auto-config:
  default-exchange.durable: true
  default-queue.durable: true
  queues.one.name: everywhere
---
spring.config.activate.on-profile: prod
rabbitmq.auto-config.queues.one.name: in-prod
`)
	sh.run("topology graph -f "+path, 0, `"everywhere"`)
	sh.run("topology graph --profile prod -f "+path, 0, `"in-prod"`)
}

func TestConsoleNeedsItsToken(t *testing.T) {
	_, _, dlq := withLetters(t, "declined")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	printed, stdout := io.Pipe()
	code := make(chan int, 1)
	go func() {
		defer stdout.Close()
		code <- (&app{stdout: stdout, stderr: t.Output()}).run(ctx, []string{"console", dlq})
	}()
	address, err := bufio.NewReader(printed).ReadString('\n')
	rabbittest.Must(t, err)
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || u.Hostname() != "127.0.0.1" || len(u.Path) < 20 {
		t.Fatalf("it printed %q", address)
	}
	for path, want := range map[string]string{
		u.Path + "api/queues": `"messages":1`, strings.TrimSuffix(u.Path, "/"): "<title>",
		"/": "token", "/api/queues": "token", u.Path[:10] + "/api/queues": "token",
	} {
		resp, err := http.Get("http://" + u.Host + path)
		rabbittest.Must(t, err)
		body, _ := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		if !strings.Contains(string(body), want) || (resp.StatusCode == http.StatusForbidden) != (want == "token") {
			t.Errorf("%s: %s: %.100s", path, resp.Status, body)
		}
	}
	stop()
	if got := rabbittest.Receive(t, code); got != 0 {
		t.Errorf("exit code %d", got)
	}
}
