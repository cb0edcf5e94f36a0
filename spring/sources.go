package spring

import (
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"github.com/warren/warren/internal/configfile"
)

// Detect reports whether path is for [Load], and not a file of Warren's own for
// package topology/file: a directory, a .properties file, or YAML with a key
// under spring or rabbitmq. So is a profile's file beside an application.yml,
// unless it has queues or exchanges. It returns an error if the file cannot be read.
func Detect(path string) (bool, error) {
	if info, err := os.Stat(path); err != nil || info.IsDir() || isProperties(path) {
		return err == nil, err
	}
	documents, err := readDocuments(path)
	if err != nil {
		return false, err
	}
	has := func(name string) bool {
		return slices.ContainsFunc(documents, func(d *node) bool { return d.children[name] != nil })
	}
	if has("spring") || has("rabbitmq") {
		return true, nil
	}
	l, err := findLayout(path)
	return err == nil && l.profile != "" && len(l.files(l.name)) > 0 && !has("queues") && !has("exchanges"), err
}

// loadEnvironment layers every source as Boot does.
func loadEnvironment(path string, properties [][2]string) (*environment, error) {
	l, err := findLayout(path)
	if err != nil {
		return nil, err
	} else if l.profile == "" && len(l.files(l.name)) == 0 {
		return nil, fmt.Errorf("%s has no application.yml, .yaml or .properties: %w", path, fs.ErrNotExist)
	}
	documents, err := l.documents(l.name)
	if err != nil {
		return nil, err
	}
	overrides, err := overrideDocuments(properties)
	if err != nil {
		return nil, err
	}
	if l.profile != "" {
		overrides = append(overrides, activation(l, overrides))
	}
	// The documents that no profile gates say which profiles are active.
	ungated := slices.DeleteFunc(slices.Clone(documents), func(d *node) bool { return gateOf(d).exists() })
	early := newEnvironment(path, ungated, overrides)
	profiles := activeProfiles(early)
	if err := early.errs.Err(); err != nil {
		return nil, err
	}
	for _, profile := range profiles {
		more, err := l.documents(l.name + "-" + profile)
		if err != nil {
			return nil, err
		}
		documents = append(documents, more...)
	}
	documents = slices.DeleteFunc(documents, func(d *node) bool { return !gateOf(d).open(profiles, early) })
	if err := early.errs.Err(); err != nil {
		return nil, err
	}
	s := newEnvironment(path, documents, overrides)
	s.dir, s.warnings = l.dirs[0], early.warnings
	warnOfSkippedSources(s, l, profiles)
	return s, nil
}

// activation returns a document that activates the profile in the file's name.
// That replaces the profiles that files activate, and follows those from elsewhere.
func activation(l layout, overrides []*node) *node {
	active := newEnvironment(l.path, nil, overrides).key("spring", "profiles", "active")
	return documentOf(l.path, [][2]string{{active.String(), strings.Join(append(active.list(), l.profile), ",")}})
}

// overrideDocuments returns the sources that beat the environment, weakest first.
func overrideDocuments(properties [][2]string) ([]*node, error) {
	const inline = "SPRING_APPLICATION_JSON"
	documents, err := parseYAML(inline, []byte(os.Getenv(inline)))
	if err != nil {
		return nil, err
	}
	return slices.Concat([]*node{documentOf("system", systemProperties())}, documents, []*node{documentOf("spring.Property", properties)}), nil
}

func documentOf(source string, properties [][2]string) *node {
	var p parser
	document, at := &node{}, configfile.Place{Source: source}
	for _, property := range properties {
		n, _ := p.descend(document, 0, property[0], at)
		n.value = &value{Place: at, text: property[1]}
	}
	return document
}

// systemProperties are those of a JVM that names are made from.
func systemProperties() [][2]string {
	properties := [][2]string{{"PID", strconv.Itoa(os.Getpid())}}
	if account, err := user.Current(); err == nil {
		name := account.Username[strings.LastIndexByte(account.Username, '\\')+1:] // without a Windows domain
		properties = append(properties, [2]string{"user.name", name}, [2]string{"user.home", account.HomeDir})
	}
	if dir, err := os.Getwd(); err == nil {
		properties = append(properties, [2]string{"user.dir", dir})
	}
	return properties
}
