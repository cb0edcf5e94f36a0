package broker

import (
	"fmt"
	"net"
	"net/url"
	"strings"
	"testing"
)

func TestAddresses(t *testing.T) {
	for text, want := range map[string]string{
		"amqp://a, b:1,":             "[a:5672 b:1]",
		"AMQPS://[::1],amqps://b/v":  "[[::1]:5671 b:5671]",
		"amqp:///v":                  "[localhost:5672]",
		"'amqp://u:SEKRET@a'":        "the broker URL is in quotes",
		"amqp://a,amqps://b":         "mix amqp:// and amqps://",
		"amqp://u:SEKRET@a/v#2":      "percent-encode",
		"amqp://u:SEKRET@a:56720000": "is not host or host:port",
		"amqp://,":                   "is not of the form",
	} {
		c, err := Config{}.complete(text)
		got := fmt.Sprint(c.Addresses)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) || strings.Contains(got, "SEKRET") {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
	for _, address := range []string{"a:1:1", "a password:SEKRET", "u:SEKRET"} {
		if _, err := (Config{Addresses: []string{address}}).complete(""); err == nil || strings.Contains(err.Error(), "SEKRET") {
			t.Errorf("%s: got %v", address, err)
		}
	}
}

func FuzzURL(f *testing.F) {
	f.Add("amqps://u:p@a:1,[::1]/v?heartbeat=5, amqps://b", "guest", "p@ss/#?%", "/")
	f.Add("amqp://u:p@/@a", "a,amqp://b", " ", "a b")
	f.Fuzz(func(t *testing.T, text, username, password, vhost string) {
		// Any text gives addresses that can be dialled, or an error that quotes none of it.
		const marker = "SEKRET"
		for _, text := range []string{text, strings.Replace(text, "@", marker+"@", 1), text + marker} {
			c, err := Config{}.complete(text)
			if err != nil {
				if strings.Contains(err.Error(), marker) {
					t.Fatalf("%q: the error quotes the URL: %v", text, err)
				}
				continue
			}
			for _, address := range c.Addresses {
				if _, port, err := net.SplitHostPort(address); err != nil || port == "" {
					t.Fatalf("%q gave the address %q", text, address)
				}
			}
		}

		// Any login and vhost come through, once they are percent-encoded.
		login := url.UserPassword(username, password)
		text = fmt.Sprintf("amqp://%v@a:1,b/%s", login, strings.ReplaceAll(url.QueryEscape("v"+vhost), "+", "%20"))
		c, err := parseURL(text)
		if err != nil || c.Username != username || string(c.Password) != password || c.VHost != "v"+vhost || fmt.Sprint(c.Addresses) != "[a:1 b]" {
			t.Fatalf("%q gave %+v with the password %q, and error %v", text, c, string(c.Password), err)
		}
	})
}
