package page

import (
	"net/http"

	"github.com/warren/warren"
)

func mountHealth(mux *http.ServeMux, r *warren.Router) {
	mux.Handle("GET /health", r.HealthHandler())
	mux.Handle("GET /health/live", r.HealthHandler())
}
