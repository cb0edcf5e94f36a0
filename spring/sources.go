package spring

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/warren/warren/internal/configfile"
)

// extensions are those of Boot's files, weakest first.
var extensions = []string{".yaml", ".yml", ".properties"}

// Detect reports whether path is for [Load], and not a file of Warren's own for
// package topology/file: a directory, a .properties file, or YAML with a key
// under spring or rabbitmq. It returns an error if the file cannot be read.
func Detect(path string) (bool, error) {
	if info, err := os.Stat(path); err != nil || info.IsDir() || isProperties(path) {
		return err == nil, err
	}
	documents, err := readDocuments(path)
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(documents, func(d *node) bool { return d.children["spring"] != nil || d.children["rabbitmq"] != nil }), nil
}

// loadEnvironment layers every source as Boot does.
func loadEnvironment(path string, properties [][2]string) (*environment, error) {
	stem, documents, err := baseDocuments(path)
	if err != nil {
		return nil, err
	}
	overrides, err := overrideDocuments(properties)
	if err != nil {
		return nil, err
	}
	// The documents that no profile gates say which profiles are active.
	ungated := slices.DeleteFunc(slices.Clone(documents), func(d *node) bool { return gateOf(d).exists() })
	early := newEnvironment(path, ungated, overrides)
	profiles := activeProfiles(early)
	if err := early.errs.Err(); err != nil {
		return nil, err
	}
	for _, profile := range profiles {
		more, _, err := documentsOf(stem+"-"+profile, "")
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
	s.dir, s.warnings = filepath.Dir(stem), early.warnings
	if imports := s.key("spring", "config", "import"); imports.exists() {
		imports.warn("imports are not followed, so any RabbitMQ setting in them is missed")
	}
	return s, nil
}

// baseDocuments reads the files that belong to no profile. The stem is their
// path without an extension.
func baseDocuments(path string) (stem string, documents []*node, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", nil, err
	}
	stem, given := strings.TrimSuffix(path, filepath.Ext(path)), path
	if info.IsDir() {
		stem, given = filepath.Join(path, "application"), ""
	}
	documents, files, err := documentsOf(stem, given)
	if err == nil && files == 0 {
		err = fmt.Errorf("%s has no application.yml, .yaml or .properties: %w", path, fs.ErrNotExist)
	}
	return stem, documents, err
}

// documentsOf reads the files with this stem. The given one may have any extension.
func documentsOf(stem, given string) (documents []*node, files int, err error) {
	var paths []string
	for _, extension := range extensions {
		paths = append(paths, stem+extension)
	}
	if given != "" && !slices.Contains(paths, given) {
		paths = []string{given}
	}
	for _, path := range paths {
		more, err := readDocuments(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, 0, err
		}
		documents, files = append(documents, more...), files+1
	}
	return documents, files, nil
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
