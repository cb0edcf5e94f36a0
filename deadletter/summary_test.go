package deadletter_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/warren/warren/deadletter"
)

func summaryOf(causes ...string) (s deadletter.Summary) {
	for _, cause := range causes {
		s.Add(&deadletter.Letter{Cause: cause})
	}
	return s
}

func TestGroupsMaskWhatVaries(t *testing.T) {
	for want, causes := range map[string][]string{
		"order # not found":                {"order 404 not found", "order 1234 not found"},
		"user #: no card":                  {"user 0199a1b2-abcd-7def-8abc-abcdefabcdef: no card", "user cus_9xKq2: no card"},
		"dial tcp #: timeout after #":      {"dial tcp 10.0.0.1:5432: timeout after 1.5s", "dial tcp 10.0.0.27:5432: timeout after 30ms"},
		"s3: status 503 for int64 in #":    {"s3: status 503 for int64 in 1", "s3: status 503\nfor int64 in 2"},
		"the same 42 each time stays 42 ✓": {"the same 42 each time stays 42 ✓", "the same 42 each time stays 42 ✓"},
		"no mailbox '#'.":                  {"no mailbox 'ann.o'neil+x@example.com'.", "no mailbox 'zoë@mail.example.org'."},
		"only # bounced":                   {"only ann@example.com bounced"},
		"ORD-#: unpaid":                    {"ORD-00060: unpaid", "ORD-00061: unpaid"},
		"query returned # rows":            {"query returned 500 rows", "query returned 503 rows"},
		"unknown zip code #":               {"unknown zip code 90210", "unknown zip code 10115"},
		"cannot decode #":                  {"cannot decode 17", "cannot decode 18"},
		"error: # items are missing":       {"error: 3 items are missing", "error: 4 items are missing"},
	} {
		if s := summaryOf(causes...); len(s.Groups) != 1 || s.Groups[0].Cause != want {
			t.Errorf("got %+v, want %q", s.Groups, want)
		}
	}
}

func TestGroupsKeepCodesApart(t *testing.T) {
	for _, form := range []string{
		"status_code=%d", `{"status":%d}`, `{\"statusCode\": \"%d\"}`, "StatusCode: %d", "STATUS_CODE %d", "gateway returned %d",
		"responded with a %d from upstream", "ORA-00%d: deadlock", "HTTP %d", "HTTP/1.1 %d", "Error %d: Duplicate entry", "Exception (%d) Reason",
		"SQLSTATE[%dP1]", "errno -%d", "rpc error: code = %d", "E11%d duplicate key", "ERR_%d", "error_code=E%d", "<code>%d</code>",
	} {
		var causes []string
		for i, code := range []int{429, 502, 429, 502} {
			causes = append(causes, fmt.Sprintf("order %d: "+form, i, code))
		}
		if s := summaryOf(causes...); len(s.Groups) != 2 || s.Groups[0].Cause != fmt.Sprintf("order #: "+form, 429) {
			t.Errorf("%s: got %+v", form, s.Groups)
		}
	}
	if s := summaryOf("POST /pay: 502 Bad Gateway", "POST /pay: 502 BAD_GATEWAY", "POST /pay: 502 Bad Gateway"); !strings.Contains(s.Groups[1].Cause, "502") {
		t.Errorf("got %+v", s.Groups)
	}
}

func TestTheCommonestCausesShowWithExactCounts(t *testing.T) {
	r, counts := rand.New(rand.NewPCG(2, 0)), map[string]int{}
	var causes []string
	for i := range 1200 {
		causes = append(causes, fmt.Sprint("status ", i))
	}
	for range 3000 {
		causes = append(causes, "a new incident", fmt.Sprint("status ", r.IntN(1+r.IntN(4000))))
	}
	for _, cause := range causes {
		counts[cause]++
	}
	s := summaryOf(causes...)
	listed, smallest := 0, len(causes)
	for _, g := range s.Groups {
		if g.Count != counts[g.Cause] || g.Count > smallest {
			t.Fatalf("got %+v after a group of %d; want %d letters", g, smallest, counts[g.Cause])
		}
		listed, smallest = listed+g.Count, g.Count
		delete(counts, g.Cause)
	}
	for cause, n := range counts {
		if n > smallest {
			t.Errorf("%q has %d letters and is left out, while a group of %d shows", cause, n, smallest)
		}
	}
	if len(s.Groups) != 1000 || s.Groups[0].Cause != "a new incident" || listed+s.Ungrouped != len(causes) {
		t.Errorf("got %d groups of %d letters and %d more, beginning %+v", len(s.Groups), listed, s.Ungrouped, s.Groups[0])
	}
}
