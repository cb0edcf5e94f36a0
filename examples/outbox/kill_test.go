package main

import (
	"bytes"
	"context"
	"database/sql"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/servers"
	"github.com/warren/warren/internal/wait"
)

var (
	committed = flag.Int("committed", 0, "run TestKills until this many transfers are committed, with or without $AMQP_URL")
	must      = rabbittest.Must
)

// TestKills sends SIGKILL to two instances of the service, to RabbitMQ and to
// PostgreSQL, in random order and at random moments, and then audits the books.
func TestKills(t *testing.T) {
	t.Run("sql", func(t *testing.T) { testKills(t, "-pgx=false") })
	t.Run("pgx", func(t *testing.T) { testKills(t, "-pgx") })
}

func testKills(t *testing.T, driverFlag string) {
	target := *committed
	if target == 0 {
		rabbittest.URL(t) // it starts servers, so it goes with the tests that need one
		target = 2000
	}
	w := newWorld(t)
	w.driverFlag = driverFlag
	w.launch("-transfers=1000000000")

	victims := []string{"instance 0", "instance 1", "RabbitMQ", "PostgreSQL"}
	kills := map[string]int{}
	for round, step := 0, min(target/len(victims), 1000); round < len(victims) || w.count("debits") < target; round++ {
		if round%len(victims) == 0 {
			rand.Shuffle(len(victims), func(i, j int) { victims[i], victims[j] = victims[j], victims[i] })
		}
		// Every kill strikes while both debits and credits flow.
		debits, credits := w.count("debits")+rand.N(step), w.count("credits")+rand.N(step)
		w.await("transfers flow", func() bool { return w.count("debits") > debits && w.count("credits") > credits })
		victim := victims[round%len(victims)]
		w.kill(victim)
		kills[victim]++
	}

	// Every copy must have been handled, or the audit could miss a duplicate.
	w.launch("-transfers=0")
	mq := rabbittest.Dial(t, w.rabbit.URL())
	depth := func(queue string) int {
		state, err := mq.InspectQueue(t.Context(), queue)
		must(t, err)
		return state.Messages
	}
	w.await("all is handled", func() bool {
		return w.count("warren_outbox WHERE status <> 'sent'") == 0 && w.count("credits") >= w.count("debits") && depth("credits") == 0
	})
	w.stop(syscall.SIGTERM)
	log, err := os.ReadFile(w.log)
	must(t, err)
	t.Logf("%d transfers committed, %d duplicates skipped; kills: %v", w.count("debits"), bytes.Count(log, []byte("duplicate message skipped")), kills)

	for fault, n := range map[string]int{
		"committed transfers were not credited": w.count("(SELECT transfer FROM debits EXCEPT SELECT transfer FROM credits) x"),
		"transfers were credited twice":         w.count("(SELECT 1 FROM credits GROUP BY transfer HAVING count(*) > 1) x"),
		"rolled-back transfers were credited":   w.count("(SELECT transfer FROM credits EXCEPT SELECT transfer FROM debits) x"),
		"messages are dead letters":             depth("credits.dlq"),
		"accounts have the wrong balance": w.count(fmt.Sprintf(`accounts LEFT JOIN (SELECT id, sum(amount) AS moved FROM (
			SELECT payee AS id, amount FROM debits UNION ALL SELECT payer, -amount FROM debits) x GROUP BY id) y USING (id)
			WHERE balance <> %d + COALESCE(moved, 0)`, openingBalance)),
	} {
		if n != 0 {
			t.Errorf("%d %s", n, fault)
		}
	}
}

// world is the servers and the instances of the service.
type world struct {
	t          *testing.T
	rabbit     servers.RabbitMQ
	postgres   servers.PostgreSQL
	db         *sql.DB
	log, flag  string
	driverFlag string
	instances  [2]*servers.Process
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, log: filepath.Join(t.TempDir(), "service.log")}
	t.Cleanup(func() {
		w.stop(syscall.SIGKILL)
		w.rabbit.Remove()
		w.postgres.Remove()
		if log, _ := os.ReadFile(w.log); t.Failed() {
			t.Logf("the service's log ends:\n%s", log[max(0, len(log)-8000):])
		}
	})
	rabbittest.MustStart(t, w.rabbit.Start(t.Context()))
	rabbittest.MustStart(t, w.postgres.Start(t.Context()))
	var err error
	w.db, err = sql.Open("pgx", w.postgres.URL("postgres"))
	must(t, err)
	w.db.SetMaxIdleConns(0) // none is left over from before a kill
	return w
}

// launch replaces the instances with ones that have this flag.
func (w *world) launch(flag string) {
	w.stop(syscall.SIGKILL)
	w.flag = flag
	w.start(0)
	must(w.t, w.instances[0].Await(w.t.Context(), func(ctx context.Context) error {
		_, err := w.db.ExecContext(ctx, "SELECT FROM warren_upgrades") // the tables are made
		return err
	}))
	w.start(1)
}

func (w *world) start(i int) {
	cmd := exec.Command(os.Args[0], "-serve", "-pause=20ms", w.driverFlag, w.flag)
	cmd.Env = append(os.Environ(), asService+"=1", "AMQP_URL="+w.rabbit.URL(), "DATABASE_URL="+w.postgres.URL("postgres"))
	var err error
	w.instances[i], err = servers.Start(cmd, w.log)
	must(w.t, err)
}

func (w *world) stop(sig syscall.Signal) {
	for _, instance := range w.instances {
		if instance != nil {
			instance.Stop(sig)
		}
	}
}

// kill kills something and starts it again. The rest must recover by itself.
func (w *world) kill(victim string) {
	switch victim {
	case "RabbitMQ":
		w.awaitInstances()
		w.rabbit.Stop(syscall.SIGKILL)
		must(w.t, w.rabbit.Start(w.t.Context()))
	case "PostgreSQL":
		w.awaitInstances()
		w.postgres.Stop(syscall.SIGKILL)
		must(w.t, w.postgres.Start(w.t.Context()))
	default:
		i := int(victim[len(victim)-1] - '0')
		w.instances[i].Stop(syscall.SIGKILL)
		w.start(i)
	}
}

// awaitInstances waits until both consume. One that is still starting exits if a
// server is down, and nothing here would start it again.
func (w *world) awaitInstances() {
	mq := rabbittest.Dial(w.t, w.rabbit.URL())
	defer mq.Close()
	w.await("both instances consume", func() bool {
		state, err := mq.InspectQueue(w.t.Context(), "credits")
		return err == nil && state.Consumers >= len(w.instances)
	})
}

func (w *world) count(from string) (n int) {
	w.t.Helper()
	must(w.t, w.db.QueryRowContext(w.t.Context(), "SELECT count(*) FROM "+from).Scan(&n))
	return n
}

func (w *world) await(what string, cond func() bool) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.t.Context(), 10*time.Minute)
	defer cancel()
	for !cond() {
		if !wait.Sleep(ctx, rand.N(400*time.Millisecond)) {
			w.t.Fatalf("timed out waiting until %s: %d debits, %d credits", what, w.count("debits"), w.count("credits"))
		}
	}
}
