package configfile

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/warren/warren/internal/settings"
)

var (
	yamlInt   = regexp.MustCompile(`^[-+]?(0b[01_]+|0[0-7_]*|[1-9][0-9_]*|0x[0-9a-fA-F_]+)$`)
	yamlFloat = regexp.MustCompile(`^[-+]?(([0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)([eE][-+]?[0-9]+)?|[0-9][0-9_]*[eE][-+]?[0-9]+)$`)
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
		n, err := settings.Int(text)
		return int64(n), err
	case "x-single-active-consumer":
		return settings.Bool(text)
	}
	return text, nil
}
