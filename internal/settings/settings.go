// Package settings layers configuration structs and reads them from text. Its
// parsers of flags, numbers and durations serve the files, the environment and
// the command line alike.
package settings

import "reflect"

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
