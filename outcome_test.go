package warren_test

import (
	"errors"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/warren/warren"
)

func TestOutcomeOf(t *testing.T) {
	boom := errors.New("boom")
	h := func(name string, v int) map[string]any { return map[string]any{name: v} }
	for i, tc := range []struct {
		err  error
		want warren.Outcome
	}{
		{nil, warren.Outcome{}},
		{warren.Permanent(nil), warren.Outcome{}},
		{warren.Requeue(nil), warren.Outcome{Action: warren.ActionRequeue}},
		{boom, warren.Outcome{Action: warren.ActionDeadLetter}},
		{fmt.Errorf("a: %w", warren.RetryAfter(boom, time.Second)), warren.Outcome{Action: warren.ActionRetry, Delay: time.Second}},
		{warren.Discard(warren.Requeue(boom)), warren.Outcome{Action: warren.ActionDiscard}},
		{warren.Permanent(warren.RetryAfter(boom, 1)), warren.Outcome{Action: warren.ActionDeadLetter, Permanent: true}},
		{errors.Join(warren.Discard(boom), boom), warren.Outcome{Action: warren.ActionDeadLetter}},
		{errors.Join(warren.Permanent(boom), boom), warren.Outcome{Action: warren.ActionDeadLetter}},
		{errors.Join(warren.Discard(boom), warren.Reject(boom)), warren.Outcome{Action: warren.ActionReject}},
		{errors.Join(boom, warren.RetryAfter(boom, 1), warren.RetryAfter(boom, 2)), warren.Outcome{Action: warren.ActionRetry, Delay: 2}},
		{errors.Join(warren.RetryAfter(boom, 1), warren.Requeue(boom)), warren.Outcome{Action: warren.ActionRequeue}},
		{
			warren.WithHeaders(warren.Reject(errors.Join(warren.WithHeaders(boom, h("a", 1)), warren.WithHeaders(boom, h("b", 1)))), h("a", 2)),
			warren.Outcome{Action: warren.ActionReject, Headers: map[string]any{"a": 2, "b": 1}},
		},
	} {
		if got := warren.OutcomeOf(tc.err); !reflect.DeepEqual(got, tc.want) {
			t.Errorf("case %d: got %+v, want %+v", i, got, tc.want)
		}
	}
	if err := warren.RetryAfter(boom, 0); !errors.Is(err, boom) || err.Error() != "boom" {
		t.Errorf("a marker hides its error: %v", err)
	}
}
