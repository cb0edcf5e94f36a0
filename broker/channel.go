package broker

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/wait"
)

const (
	// idleTimeout is how long a spare channel stays open. It is longer than the
	// time between a router's looks at its topology, so those open no channels.
	idleTimeout = 15 * time.Second
	idleSweep   = 500 * time.Millisecond
)

// errChannelLimit means that the broker allows no more channels.
var errChannelLimit = errors.New("the broker's limit on channels is reached")

// channel is an AMQP channel that remembers why it closed.
type channel struct {
	*amqp.Channel
	// reason waits for the channel to close.
	reason func() error
}

func (s *session) openChannel() (channel, error) {
	ch, err := s.conn.Channel()
	if errors.Is(err, amqp.ErrChannelMax) {
		s.closeIdleChannels(0)
		if ch, err = s.conn.Channel(); errors.Is(err, amqp.ErrChannelMax) {
			err = channelLimit(fmt.Sprintf("%d on a connection", s.conn.Config.ChannelMax), "channel_max in the broker's settings")
		}
	}
	if err != nil {
		return channel{}, explainChannelRefusal(err)
	}
	closes := ch.NotifyClose(make(chan *amqp.Error, 1))
	return channel{ch, sync.OnceValue(func() error {
		if err := <-closes; err != nil {
			return classify(err)
		}
		return fmt.Errorf("the channel was %w", ErrClosed)
	})}, nil
}

func (s *session) openTxChannel() (channel, error) {
	ch, err := s.openChannel()
	if err == nil {
		err = ch.Tx()
	}
	return ch, err
}

// command asks something of the broker without waiting for its answer.
type command func(*amqp.Channel) error

// pipeline sends commands, and then makes the call last. The broker takes them in
// order and closes the channel at the first that fails, so nil means that all worked.
func (s *session) pipeline(ch channel, commands []command, last func() error) error {
	// The client may write a command just after it has agreed to close the channel,
	// and the broker answers that by closing the connection. So nothing leaves
	// until all is written. The last call blocks, and gets a moment to write.
	release := s.sock.holdBack()
	var err error
	for _, send := range commands {
		err = cmp.Or(err, send(ch.Channel))
	}
	time.AfterFunc(time.Millisecond, release)
	if err = cmp.Or(err, last()); err != nil && ch.IsClosed() {
		return ch.reason()
	}
	return err
}

// explainChannelRefusal recognises the limits on the channels of a user and of a
// node, which the broker enforces by closing the connection.
func explainChannelRefusal(err error) error {
	e, ok := errors.AsType[*amqp.Error](err)
	if !ok || e.Code != amqp.NotAllowed || !strings.Contains(e.Reason, "number of channels") {
		return err
	}
	_, reason, _ := strings.Cut(e.Reason, " - ")
	if strings.Contains(reason, "user limit") {
		return channelLimit(reason, "the user's max-channels")
	}
	return channelLimit(reason, "channel_max_per_node in the broker's settings")
}

func channelLimit(limit, setting string) error {
	return fmt.Errorf("%w (%s): a route needs one channel, or two if it is ordered, and a Conn about five more; raise %s, or run fewer routes",
		errChannelLimit, limit, setting)
}

// noteChannelLimit has both of the Conn's connections use as few channels as
// they can from now on, if err is a limit on channels.
func (s *session) noteChannelLimit(err error) bool {
	if !errors.Is(err, errChannelLimit) {
		return false
	}
	s.channelsScarce.Store(true)
	return true
}

// sweepIdleChannels closes spare channels until the session ends.
func (s *session) sweepIdleChannels() {
	for wait.Sleep(s.life, idleSweep) {
		switch {
		case s.alarm.Load().reason != "": // a blocked connection would not answer
		case s.channelsScarce.Load():
			s.closeIdleChannels(idleSweep)
		default:
			s.closeIdleChannels(idleTimeout)
		}
	}
}

func (s *session) closeIdleChannels(idleFor time.Duration) {
	s.checks.closeIdle(min(idleFor, idleSweep), 0) // checks come in one burst, as a router starts
	s.calls.closeIdle(idleFor, 1)
	s.calls.closeIdle(0, int(s.callsAtOnce()))
	s.publishers.closeIdle(idleFor)
}
