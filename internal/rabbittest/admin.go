package rabbittest

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"os"
	"testing"

	"github.com/warren/warren/internal/servers"
)

// VHost is a virtual host of a test's own, for tests of users and policies and
// for those that break shared objects.
type VHost struct {
	Name string
	URL  string // for a user who may do anything

	t   testing.TB
	api string
}

// NewVHost makes a virtual host that lasts until the test ends. Where $AMQP_URL
// is somebody's own broker, it starts a throwaway node for it.
func NewVHost(t testing.TB) *VHost {
	t.Helper()
	amqpURL, api := URL(t), os.Getenv("WARREN_TEST_MANAGEMENT_URL")
	if api == "" {
		node := Node(t, &servers.RabbitMQ{Management: true})
		amqpURL, api = node.URL(), node.ManagementURL()
	}
	v := &VHost{Name: "test-" + rand.Text()[:10], t: t, api: api}
	u, err := url.Parse(amqpURL)
	Must(t, err)
	u.Path = "/" + v.Name
	v.URL = u.String()
	v.Do(http.MethodPut, "vhosts/"+v.Name, struct{}{})
	t.Cleanup(func() { v.Do(http.MethodDelete, "vhosts/"+v.Name, nil) })
	v.Permit(u.User.Username(), ".*", ".*", ".*")
	return v
}

// ManagementURL returns the address of the management API, without a user.
func (v *VHost) ManagementURL() string {
	u, err := url.Parse(v.api)
	Must(v.t, err)
	u.User = nil
	return u.String()
}

// Node starts a throwaway node that lasts until the test ends.
func Node(t testing.TB, node *servers.RabbitMQ) *servers.RabbitMQ {
	t.Helper()
	URL(t) // skipped along with the other tests that need a broker
	t.Cleanup(node.Remove)
	MustStart(t, node.Start(t.Context()))
	return node
}

// User makes a user with these permissions, and returns its name and URL.
func (v *VHost) User(configure, write, read string) (name, amqpURL string) {
	v.t.Helper()
	name, password := "user-"+rand.Text()[:10], rand.Text()
	v.Do(http.MethodPut, "users/"+name, map[string]string{"password": password, "tags": ""})
	v.t.Cleanup(func() { v.Do(http.MethodDelete, "users/"+name, nil) })
	v.Permit(name, configure, write, read)
	u, err := url.Parse(v.URL)
	Must(v.t, err)
	u.User = url.UserPassword(name, password)
	return name, u.String()
}

// Permit sets a user's permissions.
func (v *VHost) Permit(user, configure, write, read string) {
	v.t.Helper()
	v.Do(http.MethodPut, "permissions/"+v.Name+"/"+user, map[string]string{"configure": configure, "write": write, "read": read})
}

// Policy applies a definition to the queues that match pattern.
func (v *VHost) Policy(name, pattern string, definition map[string]any) {
	v.t.Helper()
	v.Do(http.MethodPut, "policies/"+v.Name+"/"+name, map[string]any{"pattern": pattern, "definition": definition, "apply-to": "queues"})
}

// Do calls the management API and returns its answer.
func (v *VHost) Do(method, path string, body any) []byte {
	v.t.Helper()
	var encoded []byte
	if body != nil {
		var err error
		encoded, err = json.Marshal(body)
		Must(v.t, err)
	}
	req, err := http.NewRequestWithContext(context.WithoutCancel(v.t.Context()), method, v.api+"/api/"+path, bytes.NewReader(encoded))
	Must(v.t, err)
	req.Header.Set("Content-Type", "application/json")
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	Must(v.t, err)
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	Must(v.t, err)
	if resp.StatusCode >= 300 {
		v.t.Fatalf("%s %s: %s: %s", method, path, resp.Status, answer)
	}
	return answer
}
