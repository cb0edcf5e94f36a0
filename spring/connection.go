package spring

import (
	"cmp"
	"math"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren/broker"
)

// Boot's addresses are not URLs: nothing in them is percent-decoded.
var addressParts = regexp.MustCompile(`^(?:(amqps?)://)?(?:([^:@]*)(?::(.*))?@)?((?:\[[0-9a-fA-F:.]+\]|[\w.-]+)(?::\d{1,5})?)(/.*)?$`)

func readConnection(rabbit key) broker.Config {
	c := broker.Config{
		Username: rabbit.at("username").text(),
		Password: broker.Secret(rabbit.at("password").text()),
		VHost:    rabbit.at("virtual-host").text(),
	}
	c.TLS.Enabled = rabbit.at("ssl", "enabled").flag()
	if readAddresses(rabbit.at("addresses"), &c); len(c.Addresses) > 0 {
		rabbit.at("host").skip()
		rabbit.at("port").skip()
	} else {
		readHost(rabbit, &c)
	}
	c.TLS.Config = readTLS(rabbit.at("ssl"), or(c.TLS.Enabled, false))

	heartbeat := rabbit.at("requested-heartbeat")
	if d := heartbeat.duration(time.Second); d != nil && *d < time.Second {
		heartbeat.warn("is ignored: heartbeats stay on, since without them a dead connection goes unnoticed")
	} else {
		c.Heartbeat = or(d, 0).Truncate(time.Second)
	}
	timeout := rabbit.at("connection-timeout")
	if d := timeout.duration(time.Millisecond); d != nil && *d == 0 {
		timeout.warn("is ignored: an attempt to connect always has a time limit")
	} else {
		c.DialTimeout = or(d, 0)
	}
	return c
}

func readHost(rabbit key, c *broker.Config) {
	host := strings.TrimSpace(rabbit.at("host").text())
	if strings.ContainsAny(host, "@/,") {
		rabbit.at("host").fail("takes one host name; a URL or a list goes in addresses")
	}
	if port := rabbit.at("port").number(1, math.MaxUint16); port != nil {
		host = net.JoinHostPort(strings.Trim(cmp.Or(host, "localhost"), "[]"), strconv.Itoa(*port))
	}
	if host != "" {
		c.Addresses = []string{host}
	}
}

// readAddresses lets the first entry's scheme, login and vhost beat the separate keys.
func readAddresses(addresses key, c *broker.Config) {
	for i, address := range addresses.list() {
		parts := addressParts.FindStringSubmatch(address)
		if parts == nil { // not quoted, as it may hold a password
			addresses.fail("entry %d is not of the form [amqp[s]://][user:password@]host[:port][/vhost]", i+1)
			continue
		}
		scheme, username, password, vhost := parts[1], parts[2], parts[3], parts[5]
		if c.Addresses = append(c.Addresses, parts[4]); i > 0 {
			continue
		}
		if scheme != "" {
			c.TLS.Enabled = new(scheme == "amqps")
		}
		c.Username, c.Password = cmp.Or(username, c.Username), cmp.Or(broker.Secret(password), c.Password)
		if vhost != "" {
			c.VHost = cmp.Or(vhost[1:], "/")
		}
	}
}

// warnOfPublishing names the settings that ask for less than Warren always does.
func warnOfPublishing(rabbit key) {
	const confirms, returns = "every publish is confirmed", "an unroutable message is an error unless it has AllowUnroutable"
	if kind := rabbit.at("publisher-confirm-type"); kind.word() == "none" {
		kind.ignore(confirms)
	}
	template := rabbit.at("template")
	for _, always := range []struct {
		key
		why string
	}{{rabbit.at("publisher-confirms"), confirms}, {rabbit.at("publisher-returns"), returns}, {template.at("mandatory"), returns}} {
		if !or(always.flag(), true) {
			always.ignore(always.why)
		}
	}
	template.at("exchange").ignore("each message names its own Exchange")
	template.at("routing-key").ignore("each message names its own RoutingKey")
	if retry := template.at("retry"); or(retry.at("enabled").flag(), false) {
		retry.ignore("Publish waits out an outage until its context ends")
	} else {
		retry.skip()
	}
}
