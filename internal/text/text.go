// Package text bounds text that goes into headers and logs.
package text

import "strings"

// Cut returns s as valid UTF-8 of at most limit bytes, ending in "..." if it was longer.
func Cut(s string, limit int) string {
	if len(s) > limit {
		s = s[:limit-3] + "..."
	}
	return strings.ToValidUTF8(s, "")
}
