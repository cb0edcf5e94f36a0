package spring

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const defaultName = "application"

// extensions are those of Boot's files, weakest first.
var extensions = []string{".yaml", ".yml", ".properties"}

// layout says where the files of one configuration are.
type layout struct {
	path    string   // as given to Load
	dirs    []string // weakest first; the first stands for the class path
	name    string   // of the files, without a profile or an extension
	profile string   // the one that path names, as application-prod.yml does
}

func findLayout(path string) (layout, error) {
	info, err := os.Stat(path)
	if err != nil {
		return layout{}, err
	}
	l := layout{path: path, dirs: []string{path}, name: defaultName}
	if !info.IsDir() {
		l.dirs[0], l.name = filepath.Dir(path), stemOf(path)
		if profile, found := strings.CutPrefix(l.name, defaultName+"-"); found && profileName.MatchString(profile) {
			l.name, l.profile = defaultName, profile
		}
	}
	if config := filepath.Join(l.dirs[0], "config"); l.name == defaultName && isDir(config) {
		entries, err := os.ReadDir(config)
		if err != nil {
			return layout{}, err
		}
		l.dirs = append(l.dirs, config)
		for _, entry := range entries {
			// Kubernetes keeps the real files of a mounted directory under ..data.
			if dir := filepath.Join(config, entry.Name()); !strings.HasPrefix(entry.Name(), "..") && isDir(dir) {
				l.dirs = append(l.dirs, dir)
			}
		}
	}
	return l, nil
}

func stemOf(path string) string { return strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)) }

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// filesNamed returns the files in dir with this name and one of Boot's extensions, weakest first.
func filesNamed(dir, name string) []string {
	var paths []string
	for _, extension := range extensions {
		path := filepath.Join(dir, name+extension)
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			paths = append(paths, path)
		}
	}
	return paths
}

// files returns those with this name, weakest first. The given one may have any extension.
func (l layout) files(name string) []string {
	var paths []string
	for i, dir := range l.dirs {
		if i == 0 && dir != l.path && name == stemOf(l.path) && !slices.Contains(extensions, filepath.Ext(l.path)) {
			paths = append(paths, l.path)
		} else {
			paths = append(paths, filesNamed(dir, name)...)
		}
	}
	return paths
}

// documents reads the files with this name.
func (l layout) documents(name string) ([]*node, error) {
	var documents []*node
	for _, path := range l.files(name) {
		more, err := readDocuments(path)
		if err != nil {
			return nil, err
		}
		documents = append(documents, more...)
	}
	return documents, nil
}
