package page

import (
	"database/sql"
	"errors"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/middleware"
)

func patient() []warren.Middleware {
	return middleware.Standard(middleware.RetryPolicy{
		MaxAttempts: 10, Initial: 5 * time.Second, Max: time.Hour, Multiplier: 3, Jitter: 0.2,
		If: func(err error) bool { return !errors.Is(err, sql.ErrNoRows) },
	})
}
