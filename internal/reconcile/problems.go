package reconcile

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/warren/warren/internal/text"
)

// problems holds what is wrong at the moment: one text from each source.
type problems struct {
	mu       sync.Mutex
	bySource map[string]string
}

// set records a source's problem, or that it has none if problem is empty. It
// reports whether that is news.
func (p *problems) set(source, problem string) (changed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	changed = p.bySource[source] != problem
	if p.bySource == nil {
		p.bySource = map[string]string{}
	}
	if p.bySource[source] = problem; problem == "" {
		delete(p.bySource, source)
	}
	return changed
}

func (p *problems) has(source string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.bySource[source] != ""
}

func (p *problems) String() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return text.Cut(strings.Join(slices.Sorted(maps.Values(p.bySource)), "\n"), 4<<10)
}
