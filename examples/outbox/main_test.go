package main

import (
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
)

// asService makes the test binary the service, so that a test can kill it.
const asService = "RUN_AS_BANK"

func TestMain(m *testing.M) {
	if os.Getenv(asService) != "" {
		slog.SetLogLoggerLevel(slog.LevelDebug) // which shows duplicates
		main()
		return
	}
	m.Run()
}

func TestWithNothingInstalled(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), settings{transfers: 200}, &out); err != nil {
		t.Fatal(err)
	}
	var debited, credited, rolledBack, opened, held int
	_, err := fmt.Sscanf(out.String(), "%d transfers debited, %d credited, %d rolled back\nthe accounts opened with %d and hold %d",
		&debited, &credited, &rolledBack, &opened, &held)
	if err != nil || debited != credited || debited+rolledBack != 200 || opened != held {
		t.Errorf("it printed %q (%v)", out.String(), err)
	}
}
