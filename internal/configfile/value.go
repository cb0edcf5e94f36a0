package configfile

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sosodev/duration"
)

var (
	yamlInt   = regexp.MustCompile(`^[-+]?(0b[01_]+|0[0-7_]*|[1-9][0-9_]*|0x[0-9a-fA-F_]+)$`)
	yamlFloat = regexp.MustCompile(`^[-+]?(([0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)([eE][-+]?[0-9]+)?|[0-9][0-9_]*[eE][-+]?[0-9]+)$`)
	days      = regexp.MustCompile(`^(\d+)d(.*)$`)
)

// Typed returns what an unquoted scalar means in YAML 1.1: a bool, an int64, a
// float64, or else the text itself.
func Typed(text string) any {
	switch text {
	case "true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON":
		return true
	case "false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF":
		return false
	}
	digits := strings.ReplaceAll(text, "_", "")
	if n, err := strconv.ParseInt(digits, 0, 64); err == nil && yamlInt.MatchString(text) {
		return n
	}
	if f, err := strconv.ParseFloat(digits, 64); err == nil && yamlFloat.MatchString(text) {
		return f
	}
	return text
}

// CheckText refuses a value that holds bytes which did not decode.
func CheckText(text string) error {
	if strings.ContainsRune(text, utf8.RuneError) {
		return errors.New("holds a character that could not be decoded; save the file as UTF-8")
	}
	return nil
}

// Bool reads a flag, quoted or not.
func Bool(text string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%.64q is not true or false", text)
}

// Int reads a decimal integer, quoted or not.
func Int(text string) (int, error) {
	n, err := strconv.Atoi(strings.ReplaceAll(strings.TrimSpace(text), "_", ""))
	if err != nil {
		return 0, fmt.Errorf("%.64q is not a whole number", text)
	}
	return n, nil
}

// Duration reads 1500ms, 1h30m, 7d or PT1.5S. A bare number counts units of
// bare, and is refused if that is 0.
func Duration(text string, bare time.Duration) (time.Duration, error) {
	bad := fmt.Errorf("%.64q is not a duration such as 500ms, 30s, 1h or 7d", text)
	if n, err := Int(text); err == nil {
		if bare == 0 && n != 0 {
			return 0, fmt.Errorf("%d needs a unit, as in %[1]dms or %[1]ds", n)
		} else if math.Abs(float64(n)*float64(bare)) >= math.MaxInt64 {
			return 0, bad
		}
		return time.Duration(n) * bare, nil
	}
	text = strings.ToLower(strings.TrimSpace(text))
	if strings.HasPrefix(text, "p") {
		iso, err := duration.Parse(strings.ToUpper(text))
		if err != nil || !strings.ContainsAny(text, "0123456789") || iso.Years+iso.Months > 0 ||
			((iso.Weeks*7+iso.Days)*24+iso.Hours)*3600+iso.Minutes*60+iso.Seconds >= math.MaxInt64/1e9 {
			return 0, bad
		}
		return iso.ToTimeDuration(), nil
	}
	if parts := days.FindStringSubmatch(text); parts != nil {
		n, _ := strconv.ParseFloat(parts[1], 64)
		text = fmt.Sprintf("%.0fh%s", n*24, parts[2])
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		return 0, bad
	}
	return d, nil
}

// Argument gives text the type that the broker demands of the argument called
// name. It returns any other argument as it is.
func Argument(name string, value any) (any, error) {
	text, ok := value.(string)
	if !ok {
		return value, nil
	}
	switch name {
	case "x-message-ttl", "x-expires", "x-max-length", "x-max-length-bytes", "x-max-priority", "x-delivery-limit",
		"x-consumer-timeout", "x-max-in-memory-length", "x-max-in-memory-bytes", "x-queue-version",
		"x-quorum-initial-group-size", "x-quorum-target-group-size", "x-initial-cluster-size", "x-stream-max-segment-size-bytes":
		n, err := Int(text)
		return int64(n), err
	case "x-single-active-consumer":
		return Bool(text)
	}
	return text, nil
}
