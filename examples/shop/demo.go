package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// demonstrate runs the whole shop on a database of its own, and plays its customers.
func demonstrate(ctx context.Context, out io.Writer) error {
	dir, err := os.MkdirTemp("", "shop-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	ctx, stop := context.WithTimeout(ctx, 2*time.Minute)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return serve(ctx, listener, "all", filepath.Join(dir, "shop.db")) })
	var customersErr error // it is only a consequence, if the shop fails too
	group.Go(func() error {
		defer stop()
		customersErr = goShopping(ctx, "http://"+listener.Addr().String(), out)
		return nil
	})
	if err := group.Wait(); err != nil {
		return err
	}
	return customersErr
}

func goShopping(ctx context.Context, url string, out io.Writer) (err error) {
	basket := []Order{
		{Customer: "a", Item: "carrots", Card: "good"},
		{Customer: "a", Item: "leeks", Card: "good"},
		{Customer: "b", Item: "leeks", Card: "stolen"},
		{Customer: "c", Item: "piano", Card: "good"},
		{Customer: "d", Item: "bicycle", Card: "good"},
	}
	receipts := make([]receipt, len(basket))
	for i, o := range basket {
		if receipts[i], err = ask(ctx, http.MethodPost, url+"/orders", o); err != nil {
			return err
		}
	}
	for i, r := range receipts {
		for r.Status != shipped && r.Status != cancelled && r.Status != refunded {
			time.Sleep(50 * time.Millisecond)
			if r, err = ask(ctx, http.MethodGet, url+"/orders/"+r.ID, nil); err != nil {
				return err
			}
		}
		line := fmt.Sprintf("customer %s  %-8s %-10s %s", basket[i].Customer, basket[i].Item, r.Status, r.Note)
		fmt.Fprintln(out, strings.TrimSpace(line))
	}
	return nil
}

func ask(ctx context.Context, method, url string, body any) (r receipt, err error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return r, err
	}
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(encoded))
	if err != nil {
		return r, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return r, err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return r, fmt.Errorf("%s %s: %s", method, url, response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&r)
	return r, err
}
