package settings

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/sosodev/duration"
)

// ValueError says why a text is not the value that was asked for.
type ValueError struct {
	Text    string
	Problem string // such as "is not a whole number"
}

func (e *ValueError) Error() string { return fmt.Sprintf("%.64q %s", e.Text, e.Problem) }

// WithoutValue returns err without the text that it quotes. It is for the
// settings of a connection, where a slip of the hand can put a password anywhere.
func WithoutValue(err error) error {
	if bad, ok := errors.AsType[*ValueError](err); ok {
		return errors.New(bad.Problem)
	}
	return err
}

// Bool reads a flag: true, yes, on or 1, or their opposites, in any case.
func Bool(text string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "t", "yes", "y", "on", "1":
		return true, nil
	case "false", "f", "no", "n", "off", "0":
		return false, nil
	}
	return false, &ValueError{text, "is not true or false"}
}

var decimal = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)

// ungrouped returns a number without the space around it and the _ between its digits.
func ungrouped(text string) string { return strings.ReplaceAll(strings.TrimSpace(text), "_", "") }

// Float reads a finite decimal number.
func Float(text string) (float64, error) {
	f, err := strconv.ParseFloat(ungrouped(text), 64)
	if err != nil || !decimal.MatchString(ungrouped(text)) {
		return 0, &ValueError{text, "is not a number such as 2 or 0.5"}
	}
	return f, nil
}

// Int reads a whole number. It is always decimal, so 010 is ten. It may have an
// exponent, since Helm writes a million as 1e+06.
func Int(text string) (int, error) {
	if n, err := strconv.Atoi(ungrouped(text)); err == nil {
		return n, nil
	}
	const exact = min(1<<53, math.MaxInt) // beyond this a float64 skips whole numbers
	if f, err := Float(text); err == nil && strings.ContainsAny(text, "eE") && f == math.Trunc(f) && math.Abs(f) < exact {
		return int(f), nil
	}
	return 0, &ValueError{text, "is not a whole number"}
}

var (
	leadingDays     = regexp.MustCompile(`^([-+]?)(\d+(?:\.\d+)?)d(.*)$`)
	spaceBesideUnit = regexp.MustCompile(`(\d) +([a-zµ])|([a-z]) +(\d)`)
)

// Duration reads 1500ms, 1h30m, 7d or PT1.5S. A number with no unit counts units
// of bare, and is refused if bare is 0.
func Duration(text string, bare time.Duration) (time.Duration, error) {
	bad := &ValueError{text, "is not a duration such as 500ms, 30s, 1h or 7d"}
	if n, err := Int(text); err == nil {
		if bare == 0 && n != 0 {
			return 0, &ValueError{text, "needs a unit: ms, s, m, h or d"}
		} else if math.Abs(float64(n)*float64(bare)) >= math.MaxInt64 {
			return 0, bad
		}
		return time.Duration(n) * bare, nil
	}
	text = spaceBesideUnit.ReplaceAllString(strings.ToLower(strings.TrimSpace(text)), "$1$2$3$4")
	if strings.HasPrefix(text, "p") {
		iso, err := duration.Parse(strings.ToUpper(text))
		if err != nil || !strings.ContainsAny(text, "0123456789") || iso.Years+iso.Months > 0 ||
			((iso.Weeks*7+iso.Days)*24+iso.Hours)*3600+iso.Minutes*60+iso.Seconds >= math.MaxInt64/1e9 {
			return 0, bad
		}
		return iso.ToTimeDuration(), nil
	}
	if parts := leadingDays.FindStringSubmatch(text); parts != nil {
		days, _ := strconv.ParseFloat(parts[2], 64)
		text = fmt.Sprintf("%s%.6fs%s", parts[1], days*24*3600, parts[3])
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		return 0, bad
	}
	return d, nil
}

var hostAndPort = regexp.MustCompile(`^(?:\[([^\[\]]+)\]|([\pL\pN_.-]*))(?::(\d*))?$`)

// HostPort reads host or host:port. The host may be empty, and an IPv6 address
// needs brackets only before a port. The port is 0 if there is none.
func HostPort(text string) (host string, port int, err error) {
	address := strings.TrimSpace(text)
	if _, err := netip.ParseAddr(address); err == nil {
		return address, 0, nil
	}
	bad := &ValueError{text, "is not host or host:port, with a port from 1 to 65535"}
	parts := hostAndPort.FindStringSubmatch(address)
	if parts == nil {
		return "", 0, bad
	} else if _, err := netip.ParseAddr(parts[1]); parts[1] != "" && err != nil {
		return "", 0, bad
	} else if port, _ = strconv.Atoi(parts[3]); parts[3] != "" && (port < 1 || port > math.MaxUint16) {
		return "", 0, bad
	}
	return parts[1] + parts[2], port, nil
}

var (
	inQuotes    = regexp.MustCompile(`(?s)^(".*"|'.*'|[“„].*[”“]|‘.*’)$`)
	withComment = regexp.MustCompile(`\s#\s`)
)

// CheckVariable refuses the value of an environment variable if it has quotes or
// a comment that a shell would have removed. Docker's --env-file and a
// Kubernetes ConfigMap made from an env file keep both. It is not for passwords,
// which may hold anything.
func CheckVariable(value string) error {
	if err := CheckQuotes(value); err != nil || !withComment.MatchString(value) {
		return err
	}
	return &ValueError{value, "ends in a comment, which an env file keeps as part of the value; give it a line of its own"}
}

// CheckQuotes is the half of [CheckVariable] that is safe for a value with a password inside it.
func CheckQuotes(value string) error {
	if inQuotes.MatchString(strings.TrimSpace(value)) {
		return &ValueError{value, "is in quotes, which an env file keeps as part of the value; remove them"}
	}
	return nil
}
