package main

import (
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"

	"github.com/warren/warren/rpc"
)

const maxOrderBytes = 4 << 10

// receipt is what a customer is told of an order.
type receipt struct {
	ID     string `json:"id"`
	Status status `json:"status"`
	Note   string `json:"note,omitempty"`
}

func (s *orders) mountFront(mux *http.ServeMux) {
	mux.HandleFunc("POST /orders", s.postOrder)
	mux.HandleFunc("GET /orders/{id}", s.getOrder)
	mux.HandleFunc("GET /prices/{item}", s.getPrice)
}

// postOrder needs only the database, so it works while the broker is down.
func (s *orders) postOrder(w http.ResponseWriter, r *http.Request) {
	var o Order
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxOrderBytes)).Decode(&o)
	o.ID, o.Cents = rand.Text(), 0
	if err == nil {
		err = o.Validate()
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	respond(w, r, http.StatusAccepted, receipt{ID: o.ID, Status: placed}, s.place(r.Context(), o))
}

func (s *orders) getOrder(w http.ResponseWriter, r *http.Request) {
	o := receipt{ID: r.PathValue("id")}
	err := s.db.QueryRowContext(r.Context(), `SELECT status, note FROM orders WHERE id = $1`, o.ID).Scan(&o.Status, &o.Note)
	if errors.Is(err, sql.ErrNoRows) {
		http.NotFound(w, r)
		return
	}
	respond(w, r, http.StatusOK, o, err)
}

func (s *orders) getPrice(w http.ResponseWriter, r *http.Request) {
	price, err := s.askPrice(r.Context(), r.PathValue("item"))
	if refusal, refused := errors.AsType[*rpc.Error](err); refused {
		http.Error(w, refusal.Message, http.StatusNotFound)
		return
	}
	respond(w, r, http.StatusOK, price, err)
}

// respond sends v, unless there was an error.
func respond(w http.ResponseWriter, r *http.Request, code int, v any, err error) {
	if err != nil {
		slog.ErrorContext(r.Context(), "a request failed", "route", r.Pattern, "error", err)
		http.Error(w, "try again later", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(v) // it fails only if the customer has left
}
