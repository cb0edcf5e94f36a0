package field

import (
	"crypto/sha256"
	"fmt"
)

// Postfixed returns the name of an object that belongs to the one named. If both
// parts together are too long, a hash stands in for most of the first.
func Postfixed(name, postfix string) string {
	if len(name+postfix) > MaxName {
		name = fmt.Sprintf("%.40s.%x", name, sha256.Sum256([]byte(name)))
	}
	return name + postfix
}
