// Package settings layers configuration structs and reads them from the environment.
package settings

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"

	"github.com/sethvargo/go-envconfig"
)

// Fill returns own with each unset field taken from fallback. Nested structs
// are filled field by field, and maps merge with own's keys winning. Neither
// argument is changed.
func Fill[T any](own, fallback T) T {
	fill(reflect.ValueOf(&own).Elem(), reflect.ValueOf(fallback))
	return own
}

func fill(own, fallback reflect.Value) {
	switch {
	case own.IsZero():
		own.Set(fallback)
	case own.Kind() == reflect.Struct:
		for i := range own.NumField() {
			fill(own.Field(i), fallback.Field(i))
		}
	case own.Kind() == reflect.Map:
		merged := reflect.MakeMap(own.Type())
		for _, m := range []reflect.Value{fallback, own} {
			for k, v := range m.Seq2() {
				merged.SetMapIndex(k, v)
			}
		}
		own.Set(merged)
	}
}

// Env reads structs from the environment and gathers the mistakes it meets.
// The zero value is ready to use.
type Env struct {
	known map[string]bool
	last  string // the variable being decoded
	errs  []error
}

// Lookup implements envconfig.Lookuper. An empty variable counts as unset.
func (e *Env) Lookup(name string) (string, bool) {
	if e.known == nil {
		e.known = map[string]bool{}
	}
	e.known[name], e.last = true, name
	value := strings.TrimSpace(os.Getenv(name))
	return value, value != ""
}

// Read sets target's tagged fields from the variables that start with prefix.
func (e *Env) Read(ctx context.Context, prefix string, target any) {
	skip := map[string]bool{}
	// envconfig stops at its first mistake, so read again without that variable.
	for {
		reflect.ValueOf(target).Elem().SetZero()
		err := envconfig.ProcessWith(ctx, &envconfig.Config{
			Target:        target,
			DefaultNoInit: true,
			Lookuper: envconfig.LookuperFunc(func(name string) (string, bool) {
				if skip[prefix+name] {
					return "", false
				}
				return e.Lookup(prefix + name)
			}),
		})
		if err == nil || skip[e.last] {
			return
		}
		skip[e.last] = true
		e.errs = append(e.errs, fmt.Errorf("%s: %w", e.last, err))
	}
}

// Err returns every mistake so far, and names each variable that starts with
// one of prefixes but was never asked for.
func (e *Env) Err(prefixes ...string) error {
	errs := e.errs
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		for _, prefix := range prefixes {
			if strings.HasPrefix(name, prefix) && !e.known[name] {
				errs = append(errs, fmt.Errorf("%s: no such setting, or its id is not listed", name))
			}
		}
	}
	return errors.Join(errs...)
}
