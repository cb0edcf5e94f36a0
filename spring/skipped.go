package spring

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/warren/warren/internal/configfile"
)

// A Java service can have sources that Warren does not read. The warnings here
// name each sign of one, since the two might then use different brokers.

const missed = "so a RabbitMQ setting that Spring finds there is missed"

func warnOfSkippedSources(s *environment, l layout, profiles []string) {
	warnOfSkippedFiles(s, l, profiles)
	warnOfSkippedLocations(s.key("spring", "config"), l)
	warnOfSpringCloud(s.key("spring", "cloud"))
	warnOfSkippedVariables(s)
}

func warnOfSkippedFiles(s *environment, l layout, profiles []string) {
	warn := func(paths []string, why string) {
		for _, path := range paths {
			s.warn(configfile.Place{Source: path}, filepath.Base(path), "is not read, "+missed+"; "+why)
		}
	}
	if !strings.HasPrefix(l.name, "bootstrap") {
		const why = "only Spring Cloud reads it, so move such settings to the application's file"
		warn(l.files("bootstrap"), why)
		for _, profile := range profiles {
			warn(l.files("bootstrap-"+profile), why)
		}
	}
	if dir, err := filepath.Abs(l.dirs[0]); err == nil && l.name == defaultName && filepath.Base(dir) == "config" {
		warn(filesNamed(filepath.Dir(dir), l.name), "load its directory to read both")
	}
	if base, profile, found := strings.Cut(l.name, "-"); found {
		warn(filesNamed(l.dirs[0], base), "to read both, load that file with the profile "+profile)
	}
}

func warnOfSkippedLocations(config key, l layout) {
	if imports := config.at("import"); imports.exists() {
		imports.warn("imports are not followed, " + missed)
	}
	if name := config.at("name"); slices.ContainsFunc(name.list(), func(name string) bool { return name != l.name }) {
		name.warn("is not followed, " + missed + "; pass that file's path to Load")
	}
	loaded, _ := os.Stat(l.path)
	isElsewhere := func(location string) bool {
		info, err := os.Stat(strings.TrimPrefix(strings.TrimPrefix(location, "optional:"), "file:"))
		return err != nil || !os.SameFile(info, loaded)
	}
	for _, k := range []key{config.at("location"), config.at("additional-location")} {
		if slices.ContainsFunc(k.list(), isElsewhere) {
			k.warn("is not followed, " + missed + "; pass that path to Load")
		}
	}
}

func warnOfSpringCloud(cloud key) {
	for _, path := range []string{"config", "vault", "consul.config", "nacos.config", "zookeeper.config", "kubernetes.config", "kubernetes.secrets"} {
		server := cloud.at(strings.Split(path, ".")...)
		if enabled := server.at("enabled").strongest(); server.exists() && (enabled == nil || !strings.EqualFold(enabled.text, "false")) {
			server.warn("Warren asks no configuration server, " + missed)
		}
	}
	for _, binder := range cloud.at("stream", "binders").entries() {
		if own := binder.at("environment", "spring", "rabbitmq"); own.exists() {
			own.warn("a binder's own connection is not read; Warren connects as the top-level spring.rabbitmq says")
		}
	}
}

var jvmProperty = regexp.MustCompile(`-D(spring\.(rabbitmq|profiles|config|ssl)|rabbitmq|javax\.net\.ssl)\.`)

func warnOfSkippedVariables(s *environment) {
	at := configfile.Place{Source: "environment"}
	for _, name := range []string{"JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS", "JAVA_OPTS"} {
		if jvmProperty.MatchString(s.variables[name]) {
			s.warn(at, name, "its -D properties are not read, "+missed+"; set them as variables, such as SPRING_PROFILES_ACTIVE")
		}
	}
	for _, name := range []string{"VCAP_SERVICES", "SERVICE_BINDING_ROOT"} {
		if value := strings.TrimSpace(s.variables[name]); value != "" && value != "{}" {
			s.warn(at, name, "the platform's service bindings are not read, "+missed)
		}
	}
}
