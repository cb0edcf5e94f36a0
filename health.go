package warren

import (
	"encoding/json"
	"net/http"
	"path"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/consume"
	"github.com/warren/warren/internal/gauges"
)

// Health is the state of a router at one moment. It holds no password or body.
type Health struct {
	// Ready is true from when the routes have started until shutdown begins, while nothing is wrong.
	Ready bool `json:"ready"`
	// Live is false when only a restart would help: Run has returned, or a route is Hung.
	Live bool `json:"live"`

	Connection broker.Status `json:"connection"`
	// Topology says what is missing and cannot be declared.
	Topology string        `json:"topology,omitempty"`
	Routes   []RouteHealth `json:"routes"`
	// Tasks has what tasks, such as an outbox relay, report. It does not bear on Ready.
	Tasks []TaskHealth `json:"tasks,omitempty"`
}

// RouteState is what a route is doing.
type RouteState string

// The states of a route.
const (
	RouteStarting     = RouteState(consume.Starting)
	RouteStandby      = RouteState(consume.Standby) // it waits for its turn on the queue
	RouteConsuming    = RouteState(consume.Consuming)
	RouteThrottled    = RouteState(consume.Throttled) // see Throttle
	RouteDraining     = RouteState(consume.Draining)  // it lets handlers finish before it gives up its consumer
	RoutePaused       = RouteState(consume.Paused)
	RouteReconnecting = RouteState(consume.Reconnecting)
	RouteStopped      = RouteState(consume.Stopped)
)

// RouteHealth is the state of one route.
type RouteHealth struct {
	ID    string     `json:"id"`
	Queue string     `json:"queue"`
	State RouteState `json:"state"`
	Since time.Time  `json:"since"`

	// Waiting says why the route starts no messages, if it is not just busy or idle.
	Waiting string `json:"waiting,omitempty"`

	Window    int       `json:"window"`             // the most it may hold
	InFlight  int       `json:"inFlight"`           // messages it holds
	Bytes     int64     `json:"bytes"`              // what they count against the MemoryLimit
	Stuck     int       `json:"stuck"`              // how many of them wait on a copy that the broker refuses
	BusySince time.Time `json:"busySince,omitzero"` // when the longest-running handler began
	DueAt     time.Time `json:"dueAt,omitzero"`     // when a throttle, or the next wait of a held message, ends

	// Hung is true when handlers that ignore their cancelled context hold every worker, or an ordered route's key.
	Hung bool `json:"hung,omitempty"`

	// LastError stays after the route has recovered.
	LastError   string    `json:"lastError,omitempty"`
	LastErrorAt time.Time `json:"lastErrorAt,omitzero"`
}

// Health reports the router's state. It does not wait on the broker.
func (r *Router) Health() Health {
	h := Health{Connection: r.broker.Status(), Topology: r.reconciler.Problem(), Routes: []RouteHealth{}, Tasks: r.taskReports.list()}
	h.Live = !closed(r.stopped)
	r.mu.Lock()
	defer r.mu.Unlock()
	h.Ready = closed(r.ready) && r.running.Err() == nil && h.Connection.Connected && h.Connection.Blocked == "" && h.Topology == ""
	for _, rt := range r.routes {
		route := rt.health()
		if closed(r.stopped) {
			route.State = RouteStopped
		}
		h.Ready = h.Ready && route.State != RouteReconnecting && route.Stuck == 0 && !route.Hung
		h.Live = h.Live && !route.Hung
		h.Routes = append(h.Routes, route)
	}
	return h
}

// HealthHandler serves [Router.Health] as JSON, for probes. The status is 200 if
// it is Ready and 503 if not. On a path that ends in /live or /livez, Live decides.
func (r *Router) HealthHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		h := r.Health()
		ok := h.Ready
		if probe := path.Base(req.URL.Path); probe == "live" || probe == "livez" {
			ok = h.Live
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		if !ok {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_ = json.NewEncoder(w).Encode(h) // the prober has gone
	})
}

// health describes rt. The caller holds the router's lock.
func (rt *route) health() RouteHealth {
	if rt.engine == nil {
		h := RouteHealth{ID: rt.id, State: RouteStarting, Since: rt.registered}
		if rt.paused {
			h.State = RoutePaused
		}
		return h
	}
	s := rt.engine.Status()
	return RouteHealth{
		ID: rt.id, Queue: rt.info.Queue.Name, State: RouteState(s.State), Since: s.Since, Waiting: s.Waiting,
		Window: s.Window, InFlight: s.InFlight, Bytes: s.Bytes, Stuck: s.Stuck, BusySince: s.BusySince, DueAt: s.DueAt,
		Hung: s.Hung >= rt.info.Concurrency, LastError: s.LastError, LastErrorAt: s.LastErrorAt,
	}
}

// readGauges returns what the router's metrics show. Every route has been wired.
func (r *Router) readGauges() (ready bool, routes []gauges.Route) {
	for _, rt := range r.presentRoutes() {
		routes = append(routes, gauges.Route{Queue: rt.info.Queue, Status: rt.engine.Status()})
	}
	return r.Health().Ready, routes
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
