package deadletter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/netresearch/go-cron"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

const (
	headerScheduled = "x-warren-scheduled"
	busyPause       = 30 * time.Second
)

// Command is the JSON body of a requeue command.
type Command struct {
	// DeadLetterQueue names one of the topology's dead-letter queues.
	DeadLetterQueue string `json:"deadLetterQueue"`

	// MessageCount is how many letters to take. Zero takes one, and a negative
	// count takes all.
	MessageCount int `json:"messageCount"`
}

// Mount has r serve the requeue command, and send it on schedule, as its
// topology's [topology.Requeue] describes. If that is not configured, Mount does
// nothing. [warren.Router.Run] reports mistakes.
//
// A [Command] replays letters as [Queue.Replay] does, and counts that in their
// [HeaderRequeueCount]. A letter that has reached the threshold, or cannot be
// sent, uses up its place in the count and moves to the back of its queue. One
// that cannot be moved either, or has a priority on a classic queue, stays where
// it is and is not counted. A command that is malformed or names some other queue
// is logged and dropped.
func Mount(r *warren.Router) {
	plan, err := r.Topology().Resolve()
	if err != nil || plan.Requeue == nil {
		return
	}
	s := &requeuer{Requeue: *plan.Requeue, router: r, queues: Names(plan)}
	if own, _ := plan.Queue(topology.RequeueID); own.DeadLetter != nil && strings.HasPrefix(own.DeadLetter.Queue, own.Name) {
		s.ownDeadLetters = own.DeadLetter.Queue
	}
	if s.Cron != "" && s.Cron != "-" { // which is how Spring switches a schedule off
		s.schedule, s.mistake = parseCron(s.Cron)
		r.Go(s.sendOnSchedule)
	}
	r.Handle(topology.RequeueID, s, warren.Concurrency(1), warren.Prefetch(1))
}

type requeuer struct {
	topology.Requeue
	router   *warren.Router
	queues   []string
	schedule cron.Schedule
	mistake  error

	ownDeadLetters string // where failed commands go; they are not requeued on schedule
}

func parseCron(text string) (cron.Schedule, error) {
	schedule, err := cron.MustNewParser(cron.Second | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor | cron.Extended).Parse(text)
	if err == nil && schedule.Next(time.Now()).IsZero() {
		err = errors.New("no such day comes")
	}
	if err != nil {
		return nil, fmt.Errorf("Requeue.Cron %q (six fields, seconds first): %w", text, err)
	}
	return schedule, nil
}

func (s *requeuer) CheckRoute(warren.RouteInfo) error { return s.mistake }

func (s *requeuer) Handle(ctx context.Context, m *warren.Message) error {
	var c Command
	if err := json.Unmarshal(m.Body, &c); err != nil {
		return warren.Discard(fmt.Errorf("malformed requeue command: %w", err))
	}
	if !slices.Contains(s.queues, c.DeadLetterQueue) {
		return warren.Discard(fmt.Errorf("the requeue command's deadLetterQueue, %.255q, is not a dead-letter queue of this topology", c.DeadLetterQueue))
	}
	f := Filter{Limit: max(c.MessageCount, 1)}
	if c.MessageCount < 0 {
		f.Limit = 0
	}
	s.awaitLetters(ctx, c.DeadLetterQueue)

	// The risk is accepted because the command gives back only the letters that it
	// cannot move. No other letter comes closer to a delivery limit.
	q, r := Queue{Broker: s.router.Broker(), Name: c.DeadLetterQueue, AcceptRisk: true}, &replay{threshold: s.Threshold}
	err := r.run(ctx, q, f)
	if log := s.router.Logger().With("queue", q.Name, "requeued", r.Replayed); len(r.Stayed) > 0 {
		log.WarnContext(ctx, "warren: requeue command left letters behind", "stayed", r.Stayed)
	} else if err == nil || r.Replayed > 0 {
		log.InfoContext(ctx, "warren: requeue command ran")
	}
	switch {
	case err != nil && m.Headers[headerScheduled] == true:
		return warren.Discard(err) // the schedule sends another
	case errors.Is(err, ErrBusy) && r.Replayed == 0:
		return warren.RetryAfter(err, busyPause)
	case err != nil && r.Replayed > 0 && f.Limit > 0:
		return warren.Discard(fmt.Errorf("the requeue command stopped after %d letters; again, it would move too many: %w", r.Replayed, err))
	}
	return err
}

// awaitLetters gives an empty queue the timeout to receive a letter.
func (s *requeuer) awaitLetters(ctx context.Context, queue string) {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	for s.empty(ctx, queue) {
		select {
		case <-time.After(50 * time.Millisecond):
		case <-warren.Stopping(ctx):
			return
		case <-ctx.Done():
			return
		}
	}
}

func (s *requeuer) empty(ctx context.Context, queue string) bool {
	state, err := s.router.Broker().InspectQueue(ctx, queue)
	return err == nil && state.Messages == 0
}

func (s *requeuer) sendOnSchedule(ctx context.Context) error {
	for due := s.schedule.Next(time.Now()); wait.Sleep(ctx, time.Until(due)); {
		for _, queue := range s.queues {
			if err := s.sendCommand(ctx, queue); err != nil && ctx.Err() == nil {
				s.router.Logger().Error("warren: a scheduled requeue command was not sent", "queue", queue, "error", err)
			}
		}
		due = s.schedule.Next(slices.MaxFunc([]time.Time{due, time.Now()}, time.Time.Compare)) // the clock may have been set back
	}
	return nil
}

func (s *requeuer) sendCommand(ctx context.Context, queue string) error {
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	// Commands for an empty queue would each wait out the timeout, and pile up.
	if queue == s.ownDeadLetters || s.empty(ctx, queue) {
		return nil
	}
	m := broker.Message{Exchange: s.Exchange.Name, RoutingKey: s.RoutingKey, Headers: map[string]any{headerScheduled: true}}
	return broker.PublishJSON(ctx, s.router.Broker(), m, Command{queue, s.MessageCount})
}
