package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/warren/warren/internal/settings"
)

// readFlagsAsSettings has every flag of cmd and its subcommands take a duration,
// a number or a yes and no as the files and the environment do.
func readFlagsAsSettings(cmd *cobra.Command) {
	wrap := func(flag *pflag.Flag) {
		if parsers[flag.Value.Type()] != nil {
			flag.Value = settingValue{flag.Value}
		}
		if flag.DefValue == "0s" {
			flag.DefValue = "0" // so that help still sees a zero, and leaves it out
		}
	}
	cmd.Flags().VisitAll(wrap)
	cmd.PersistentFlags().VisitAll(wrap)
	for _, sub := range cmd.Commands() {
		readFlagsAsSettings(sub)
	}
}

// parsers holds the parser for each of pflag's types.
var parsers = map[string]func(string) (any, error){
	"duration": func(text string) (any, error) { return settings.Duration(text, 0) },
	"bool":     func(text string) (any, error) { return settings.Bool(text) },
	"float64":  func(text string) (any, error) { return settings.Float(text) },
	"int":      wholeNumber, "int64": wholeNumber, "uint": wholeNumber, "uint8": wholeNumber, "uint16": wholeNumber,
}

func wholeNumber(text string) (any, error) { return settings.Int(text) }

// settingValue parses a flag's text itself, and hands pflag the result in Go's spelling.
type settingValue struct{ pflag.Value }

func (v settingValue) Set(text string) error {
	value, err := parsers[v.Type()](text)
	if err != nil {
		return fmt.Errorf("it %w", settings.WithoutValue(err)) // pflag quotes the text
	} else if v.Value.Set(fmt.Sprint(value)) != nil {
		return errors.New("it is out of range")
	}
	return nil
}
