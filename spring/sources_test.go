package spring_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren/warren/spring"
)

func TestFilesAreFoundAsBootFindsThem(t *testing.T) {
	const user, vhost = "spring.rabbitmq.username: ", "spring.rabbitmq.virtual-host: "
	base := []string{
		"application.yml", "spring.profiles.active: dev\n" + user + "base\n" + vhost + "${spring.profiles.active}",
		"application-prod.yml", user + "prod", "application-eu.yml", user + "eu",
	}
	for _, c := range []struct {
		name, path, profiles string
		more                 []string
		want                 string // the user and the vhost
	}{
		{"a profile's file keeps its base", "application-prod.yml", "", nil, "prod prod"},
		{"and drops the base's own profile", "application-prod.yml", "", []string{"application-dev.yml", vhost + "dropped"}, "prod prod"},
		{"and follows the environment's", "application-prod.yml", "eu", nil, "prod eu,prod"},
		{"with any extension", "application-qa.YML", "", []string{"application-qa.YML", user + "qa"}, "qa qa"},
		{"config beats the directory", "", "", []string{"config/application.yml", user + "config"}, "config dev"},
		{"also beside a named file", "application.yml", "", []string{"config/application.properties", "spring.rabbitmq.username=config"}, "config dev"},
		{"its directories beat config", "", "", []string{"config/application.yml", user + "config", "config/mq/application.yml", user + "mq"}, "mq dev"},
		{"but not those of Kubernetes", "", "", []string{"config/..data/application.yml", user + "hidden"}, "base dev"},
		{"a profile beats config", "", "eu", []string{"config/application.yml", user + "config"}, "eu eu"},
		{"a profile in config", "", "", []string{"config/application-dev.yml", user + "dev"}, "dev dev"},
		{"a file named config", "", "", []string{"config", "text"}, "base dev"},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.profiles != "" {
				t.Setenv("SPRING_PROFILES_ACTIVE", c.profiles)
			}
			got := load(t, filepath.Join(write(t, append(c.more, base...)...), c.path))
			same(t, got.Broker.Username+" "+got.Broker.VHost, c.want)
			same(t, got.Warnings, []spring.Warning(nil))
		})
	}
}

func TestEveryDifferenceFromSpringIsSaid(t *testing.T) {
	for _, c := range []struct{ path, text, beside, variable, want string }{
		{beside: "bootstrap.yml", want: "bootstrap.yml: is not read"},
		{beside: "bootstrap-default.properties", want: "bootstrap-default.properties: is not read"},
		{path: "config/application.yml", beside: "application.yml", want: "load its directory to read both"},
		{path: "mq-prod.yml", beside: "mq.yml", want: "load that file with the profile prod"},
		{variable: "SPRING_CONFIG_LOCATION=file:/etc/shop/", want: "$SPRING_CONFIG_LOCATION: spring.config.location: is not followed"},
		{variable: "SPRING_CONFIG_ADDITIONALLOCATION=more.yml", want: "spring.config.additional-location: is not followed"},
		{variable: "SPRING_CONFIG_NAME=shop", want: "spring.config.name: is not followed"},
		{variable: "JAVA_TOOL_OPTIONS=-Xmx1g -Dspring.profiles.active=prod", want: "JAVA_TOOL_OPTIONS: its -D properties are not read"},
		{variable: `VCAP_SERVICES={"p.rabbitmq":[]}`, want: "service bindings are not read"},
		{text: "spring.cloud.config.uri: http://config", want: "spring.cloud.config: Warren asks no configuration server"},
		{text: "spring.cloud.stream.binders.a.environment.spring.rabbitmq.host: a", want: "a binder's own connection is not read"},
		{text: "spring.rabbitmq.password: '{cipher}ab12'", want: "password: looks encrypted"},
		{text: "spring.rabbitmq.password: ENC(ab12)", want: "password: looks encrypted"},
		{text: "spring.rabbitmq.password: ${UNSET:}", want: "password: is empty"},
		{text: "spring.rabbitmq.password: ${RABBIT_PASSWORD}", want: "password: ${RABBIT_PASSWORD} has no value"},
		{text: "spring.rabbitmq.password: @rabbit.password@", want: "password: has a token"},
		{text: "spring.rabbitmq.host: ${RABBIT_HOST}", want: "host: ${RABBIT_HOST} has no value"},
		{text: "spring.rabbitmq.host: mq:5673", want: "host: has a port"},
		{text: "spring.rabbitmq: {addresses: 'amqp://mq', ssl.bundle: mq}", want: "the connection is not encrypted"},
		{text: "spring.rabbitmq.listener.simple.retry.enabled: true", want: "3 attempts, as Boot 2 and 3 do; Boot 4 makes 4"},
		{text: autoConfig("info-headers.version: @project.version@"), want: "version: has a token, @project.version@,"},
	} {
		t.Run(c.want, func(t *testing.T) {
			if name, value, set := strings.Cut(c.variable, "="); set {
				t.Setenv(name, value)
			}
			if c.path == "" {
				c.path = "application.yml"
			}
			files := []string{c.path, "spring.rabbitmq.username: me\n" + c.text}
			if c.beside != "" {
				files = append(files, c.beside, "")
			}
			warnings := load(t, filepath.Join(write(t, files...), c.path)).Warnings
			mentions(t, warnings, c.want)
			same(t, len(warnings), 1)
		})
	}
}

func TestOrdinaryFilesGetNoWarning(t *testing.T) {
	for text, want := range map[string]string{
		"info: {version: @project.version@, list: [@a@, @b@]}\n@key@: 1": "",
		"spring.cloud.config.enabled: false":                             "",
		"spring.rabbitmq.password: p@ss@word":                            "p@ss@word",
		"spring.rabbitmq.addresses: amqp://me:p@ss@mq":                   "p@ss",
		"spring.rabbitmq.password: ${QUOTED}":                            `"a # b"`,
		"spring.rabbitmq.addresses: me:${QUOTED}@mq":                     `"a # b"`,
	} {
		dir := write(t, "application.yml", "spring.rabbitmq.username: me@shop.example\n"+text)
		t.Run(text, func(t *testing.T) {
			t.Setenv("QUOTED", `"a # b"`)
			t.Setenv("SPRING_CONFIG_LOCATION", "optional:file:"+dir+"/")
			c := load(t, dir)
			same(t, []any{string(c.Broker.Password), c.Warnings}, []any{want, []spring.Warning(nil)})
		})
	}
	same(t, loadYAML(t, "spring.rabbitmq: {host: 'mq:5673', port: 5673}").Broker.Addresses, []string{"mq:5673"})
	same(t, loadYAML(t, "spring.profiles.active: @env@\n---\nspring.profiles: a\nspring.rabbitmq.username: a", spring.Property("spring.profiles.active", "a")).Broker.Username, "a")
}

func TestQuotesThatAnEnvFileKeepsAreRefused(t *testing.T) {
	for variable, text := range map[string]string{
		`SPRING_RABBITMQ_USERNAME="s3cret"`:             "",
		`SPRING_RABBITMQ_ADDRESSES='amqp://u:s3cret@h'`: "",
		`MQ="amqp://u:s3cret@h/v"`:                      "spring.rabbitmq.addresses: ${MQ}",
		`KEY='order.*'`:                                 autoConfig("queues.q.name: ${KEY}"),
	} {
		dir := write(t, "application.yml", text)
		t.Run(variable, func(t *testing.T) {
			name, value, _ := strings.Cut(variable, "=")
			t.Setenv(name, value)
			_, err := spring.Load(dir, quiet)
			if mentions(t, err, "is in quotes"); err != nil && strings.Contains(err.Error(), "s3cret") {
				t.Error(err)
			}
		})
	}
}
