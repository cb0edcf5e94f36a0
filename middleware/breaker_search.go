package middleware

// To a breaker with no Ping, a run of bad messages looks like an outage until it
// tries a good one. It may probe only once in a cooldown, so it spreads its probes
// along the queue: between two of them it passes over more and more messages,
// which are requeued without being handled.
const (
	firstStride = 16 // messages passed over after the first failed probe; it doubles
	strides     = 6  // so one search covers about a thousand messages
	searchEvery = 60 // failed probes; between searches, a real outage leaves the queue alone
	maxPassed   = 1024

	// Once a probe has succeeded, the messages that were passed over come back. If
	// they are bad they must not open the breaker again, as good ones are among them.
	excusesPerSuccess = 32
)

// search is the state of the search for a good message. The breaker's lock guards it.
type search struct {
	failedProbes int             // since the breaker opened
	passed       map[uint64]bool // messages passed over since then; false once they have failed
	untried      int             // how many of those are true
	fresh, total int             // passed over since the last probe: for the first time, and in all

	excuses  int // failures that need not count, earned since the breaker closed
	unearned int // how many more can be earned
}

// begin starts a search, when the breaker opens.
func (s *search) begin() { *s = search{passed: map[uint64]bool{}} }

func (s *search) stride() int {
	if n := s.failedProbes % searchEvery; n >= 1 && n <= strides {
		return firstStride << (n - 1)
	}
	return 0
}

// passOver reports whether a message should make way for a better probe, and
// records it if so. While the breaker is cooling, there is time to look further.
func (s *search) passOver(id uint64, failedBefore, cooling bool) bool {
	_, seen := s.passed[id]
	stride := s.stride()
	switch {
	case s.failedProbes == 0 || s.total >= 8*(stride+firstStride): // the same messages keep coming back
		return false
	case failedBefore:
		if !cooling && s.untried == 0 {
			return false
		}
	case !cooling || stride == 0 || !seen && s.fresh >= stride:
		return false
	case !seen:
		if s.fresh++; len(s.passed) < maxPassed {
			s.passed[id] = true
			s.untried++
		}
	}
	s.total++
	return true
}

func (s *search) probeFailed(id uint64) {
	if s.passed[id] {
		s.passed[id] = false
		s.untried--
	}
	s.failedProbes++
	s.fresh, s.total = 0, 0
}

// end stops the search, when the breaker closes. A bad message takes two failures
// to be known as such, and opened is how many messages opened the breaker.
func (s *search) end(opened int) {
	if s.failedProbes > 0 {
		s.unearned = 2 * min(len(s.passed)+s.failedProbes+opened, maxPassed)
	}
}

// succeeded notes a success. That of a message which had failed shows that the
// outage was real, so there is no run of bad messages to excuse.
func (s *search) succeeded(failedBefore bool) {
	if failedBefore {
		*s = search{}
	}
	earned := min(excusesPerSuccess, s.unearned)
	s.excuses, s.unearned = s.excuses+earned, s.unearned-earned
}

// excuse reports whether a failure is what the last search led the breaker to expect.
func (s *search) excuse(id uint64, failedBefore bool) bool {
	if _, seen := s.passed[id]; s.excuses == 0 || !seen && !failedBefore {
		return false
	}
	s.excuses--
	return true
}
