package body

import (
	"fmt"
	"reflect"

	"github.com/warren/warren/broker"
)

// Reader fills in a value from a message's body. [JSON] is one.
type Reader[Into any] func(m *broker.Message, into Into) error

// Unmarshaling returns a Reader that gives unmarshal the decompressed body. The
// charset is left to the format.
func Unmarshaling[Into any](unmarshal func([]byte, Into) error) Reader[Into] {
	return func(m *broker.Message, into Into) error {
		plain, err := Decompress(m, MaxDecompressed)
		if err != nil {
			return err
		}
		return unmarshal(plain, into)
	}
}

// Target readies v, and returns what a Reader is to fill in: v itself or, if T
// is a pointer, a new T.
func Target[Into, T any](v *T) (Into, error) {
	var p any = v
	if t := reflect.TypeFor[T](); t.Kind() == reflect.Pointer {
		*v = reflect.New(t.Elem()).Convert(t).Interface().(T)
		p = *v
	}
	into, ok := p.(Into)
	if !ok {
		return into, fmt.Errorf("the unmarshal function takes a %v, which %T is not", reflect.TypeFor[Into](), p)
	}
	return into, nil
}

// Value reads a T from m, and calls its Validate method if it has one.
func Value[T, Into any](m *broker.Message, read Reader[Into]) (T, error) {
	var v, none T
	into, err := Target[Into](&v)
	if err == nil {
		err = read(m, into)
	}
	if err != nil {
		return none, fmt.Errorf("decoding the body as %v: %w", reflect.TypeFor[T](), err)
	}
	if valid, ok := any(into).(interface{ Validate() error }); ok {
		if err := valid.Validate(); err != nil {
			return none, fmt.Errorf("the body is not a valid %v: %w", reflect.TypeFor[T](), err)
		}
	}
	return v, nil
}
