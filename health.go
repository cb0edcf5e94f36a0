package warren

import (
	"encoding/json"
	"net/http"
	"path"
	"time"

	"github.com/warren/warren/broker"
)

// Health is the state of a router at one moment. It holds no password or body.
type Health struct {
	// Ready is true while every route is consuming or paused and nothing is wrong.
	Ready      bool          `json:"ready"`
	Connection broker.Status `json:"connection"`
	// Topology says what is missing and cannot be declared.
	Topology string        `json:"topology,omitempty"`
	Routes   []RouteHealth `json:"routes"`
}

// RouteState is what a route is doing.
type RouteState string

// The states of a route.
const (
	RouteStarting     RouteState = "starting"
	RouteConsuming    RouteState = "consuming"
	RoutePaused       RouteState = "paused"
	RouteReconnecting RouteState = "reconnecting"
	RouteStopped      RouteState = "stopped"
)

// RouteHealth is the state of one route.
type RouteHealth struct {
	ID    string     `json:"id"`
	Queue string     `json:"queue"`
	State RouteState `json:"state"`
	Since time.Time  `json:"since"`

	Window    int       `json:"window"`             // the most it may hold
	InFlight  int       `json:"inFlight"`           // messages it holds
	Stuck     int       `json:"stuck"`              // of those, how many wait on a copy that the broker refuses
	BusySince time.Time `json:"busySince,omitzero"` // when the longest-running handler began

	// LastError stays after the route has recovered.
	LastError   string    `json:"lastError,omitempty"`
	LastErrorAt time.Time `json:"lastErrorAt,omitzero"`
}

// Health reports the router's state. It does not wait on the broker.
func (r *Router) Health() Health {
	h := Health{Connection: r.broker.Status(), Routes: []RouteHealth{}}
	h.Topology = r.reconciler.Problem()
	r.mu.Lock()
	defer r.mu.Unlock()
	select {
	case <-r.ready:
		h.Ready = !r.stopped && h.Connection.Connected && h.Connection.Blocked == "" && h.Topology == ""
	default:
	}
	for _, rt := range r.routes {
		route := rt.health()
		if r.stopped {
			route.State = RouteStopped
		}
		h.Ready = h.Ready && (route.State == RouteConsuming || route.State == RoutePaused) && route.Stuck == 0
		h.Routes = append(h.Routes, route)
	}
	return h
}

// HealthHandler serves [Router.Health] as JSON, for readiness probes: the status
// is 200 if it is Ready and 503 if not. On a path that ends in /live or /livez
// it is 503 only once Run has returned, as a restart does not cure an outage.
func (r *Router) HealthHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		h := r.Health()
		ok := h.Ready
		if probe := path.Base(req.URL.Path); probe == "live" || probe == "livez" {
			r.mu.Lock()
			ok = !r.stopped
			r.mu.Unlock()
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		if !ok {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_ = json.NewEncoder(w).Encode(h) // the prober has gone
	})
}

func (rt *route) health() RouteHealth {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	h := rt.status
	h.InFlight, h.Stuck = rt.backlog.size+rt.backlog.settling, rt.stuck
	if rt.paused && h.State != RouteStopped {
		h.State, h.Since = RoutePaused, rt.pausedAt
	}
	if rt.sub != nil {
		h.Window = rt.sub.consumer.Window()
	}
	for _, w := range rt.workers {
		h.InFlight += len(w.jobs)
		if len(w.jobs) > 0 && (h.BusySince.IsZero() || w.since.Before(h.BusySince)) {
			h.BusySince = w.since
		}
	}
	return h
}

// setState logs a change of state, or of its reason.
func (rt *route) setState(state RouteState, err error) {
	rt.mu.Lock()
	was := rt.status
	if was.State != state {
		rt.status.State, rt.status.Since = state, time.Now()
	}
	if err != nil {
		rt.status.LastError, rt.status.LastErrorAt = brief(err), time.Now()
	}
	rt.mu.Unlock()
	switch {
	case err != nil && (was.State != state || was.LastError != brief(err)):
		rt.log.Warn("warren: route interrupted", "error", brief(err))
	case state == RouteConsuming && was.State == RouteReconnecting:
		rt.log.Info("warren: route resumed")
	}
}

// noteStuck counts a copy that the broker refused, until done is called.
func (rt *route) noteStuck(err error) (done func()) {
	var first bool
	rt.locked(func() {
		rt.stuck++
		first, rt.status.LastError, rt.status.LastErrorAt = rt.stuck == 1, brief(err), time.Now()
	})
	if first {
		rt.log.Error("warren: a retry or dead letter cannot be sent; holding the message and trying again", "error", brief(err))
	}
	return func() { rt.locked(func() { rt.stuck-- }) }
}
