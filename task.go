package warren

import (
	"context"
	"slices"
	"sync"
	"time"
)

// TaskHealth is what a task of [Router.Go] last said through [ReportHealth].
type TaskHealth struct {
	Name    string    `json:"name"`
	Problem string    `json:"problem,omitempty"` // empty if all is well
	Since   time.Time `json:"since"`             // when it began or ceased to have a problem
}

// ReportHealth shows problem, or with nil that there is none, under name in the
// router's [Health]. The router stays ready. It does nothing unless ctx is that of
// a task of [Router.Go].
func ReportHealth(ctx context.Context, name string, problem error) {
	if reports, ok := ctx.Value(taskReportsKey{}).(*taskReports); ok {
		reports.set(name, problem)
	}
}

type taskReportsKey struct{}

// taskReports holds the latest report under each name.
type taskReports struct {
	mu    sync.Mutex
	tasks []TaskHealth
}

func (r *taskReports) set(name string, problem error) {
	report := TaskHealth{Name: name, Since: time.Now()}
	if problem != nil {
		report.Problem = problem.Error()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.IndexFunc(r.tasks, func(t TaskHealth) bool { return t.Name == name })
	if i < 0 {
		r.tasks = append(r.tasks, report)
		return
	}
	if (r.tasks[i].Problem == "") == (report.Problem == "") {
		report.Since = r.tasks[i].Since
	}
	r.tasks[i] = report
}

func (r *taskReports) list() []TaskHealth {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.tasks)
}
