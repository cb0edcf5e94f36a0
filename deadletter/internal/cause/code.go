package cause

import (
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	// terms have a digit, and are never an id.
	terms = regexp.MustCompile(`^(?i:[a-z]\d|u?int\d+|float\d+|utf\d+|sha\d+|base64|x509|ipv\d|http\d|oauth2)$`)

	// Some codes say by their own form what they are: E11000, SQL0911N, ERR_42, HTTP503.
	selfNamed = regexp.MustCompile(`^(?:E\d{3,5}|SQL\d{4,5}[A-Z]?|AADSTS\d+|PGRST\d+|(?i:err|error|http|status)_?\d{1,5})$`)

	// Others follow a product's prefix and a hyphen. A list is needed, because
	// ORA-00060 has the same form as the id ORD-00060.
	productPrefixes = []string{"ORA", "PLS", "TNS", "DPI", "DPY", "NJS", "UCP", "RMAN", "OGG", "ERR", "ERROR", "HTTP", "SQL"}

	// labels come before a code, and labelledValue is the form of one: 429, 40P01, 0x80070005, E42.
	labels        = []string{"status", "code", "statuscode", "errorcode", "errcode", "errno", "sqlstate", "sqlcode", "hresult", "http", "rc"}
	labelledValue = regexp.MustCompile(`^(?:\d[\dA-Z]{0,5}|0[xX][[:xdigit:]]{1,8}|[A-Z][\dA-Z_]{1,11})$`)

	// looseLabels come before a code, but also before the start of any sentence.
	looseLabels = []string{"error", "err", "exception", "msg"}

	// dataCodes are the kinds of code that are a message's data, as in "zip code".
	dataCodes = []string{"zip", "postal", "post", "promo", "coupon", "discount", "voucher", "product", "item", "customer", "tracking", "verification", "bar"}

	// answers come before an HTTP status, as in "returned 503" or "failed with a 502".
	answers = []string{"returned", "returns", "responded", "response", "answered", "replied", "got", "received", "unexpected", "with", "a"}

	httpVersions = []string{"HTTP/1.0 ", "HTTP/1.1 ", "HTTP/2 ", "HTTP/2.0 ", "HTTP/3 "}
)

// isCode reports whether word, between the texts before and after it, is a status or error code.
func isCode(before, word, after string) bool {
	rest, previous := lastWord(before)
	label := strings.ToLower(previous)
	number, err := strconv.Atoi(word)
	switch {
	case err != nil && selfNamed.MatchString(word), strings.HasSuffix(before, "HTTP/"):
		return true
	case err == nil && strings.HasSuffix(before, previous+"-") && slices.Contains(productPrefixes, previous):
		return true
	case slices.Contains(labels, label):
		_, kind := lastWord(rest)
		return labelledValue.MatchString(word) && !slices.Contains(dataCodes, strings.ToLower(kind))
	case slices.Contains(looseLabels, label):
		return err == nil && len(word) <= 5 && !startsWithPlural(after)
	}
	reason := http.StatusText(number)
	if reason == "" {
		return false
	}
	after = strings.TrimLeft(after, " :(-")
	return strings.HasPrefix(after, reason) || strings.HasPrefix(after, strings.ToUpper(strings.ReplaceAll(reason, " ", "_"))) ||
		slices.Contains(answers, label) && !startsWithPlural(after) ||
		slices.ContainsFunc(httpVersions, func(version string) bool { return strings.HasSuffix(before, version) })
}

// lastWord splits off the letters that s ends with, leaving aside the punctuation
// after them. Of statusCode or status_code it takes the last part.
func lastWord(s string) (rest, word string) {
	s = strings.TrimRight(s, ` :="'\([<>#_-`)
	start := len(s)
	for start > 0 && isLower(s[start-1]) {
		start--
	}
	if start < len(s) && start > 0 && isUpper(s[start-1]) {
		return s[:start-1], s[start-1:]
	}
	for start > 0 && isUpper(s[start-1]) {
		start--
	}
	return s[:start], s[start:]
}

// startsWithPlural reports whether a number before s counts things, as in "500 rows".
func startsWithPlural(s string) bool {
	s = strings.TrimPrefix(s, " ")
	end := 0
	for end < len(s) && isLower(s[end]) {
		end++
	}
	return strings.HasSuffix(s[:end], "s")
}
