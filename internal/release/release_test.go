package release_test

import (
	"testing"

	"github.com/warren/warren/internal/release"
)

func TestVersionsCompareAsNumbers(t *testing.T) {
	for version, want := range map[string]bool{
		"": false, "unknown": false, "3.13.7": false, "4.2.5": false, "4.3.0-rc.1": true, "4.10.0": true, "5.0.0": true,
	} {
		if got := release.AtLeast(version, 4, 3); got != want {
			t.Errorf("%q is at least 4.3: got %v", version, got)
		}
	}
}
