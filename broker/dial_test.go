package broker_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/servers"
)

func TestWaysToNameTheBroker(t *testing.T) {
	_, url := rt.NewVHost(t).User(".*", ".*", ".*")
	uri, err := amqp.ParseURI(url)
	rt.Must(t, err)
	live, dead := fmt.Sprintf("%s:%d", uri.Host, uri.Port), fmt.Sprintf("127.0.0.1:%d", servers.FreePort())

	t.Setenv("WARREN_BROKER_ADDRESSES", dead+", "+live)
	t.Setenv("WARREN_BROKER_USERNAME", uri.Username)
	t.Setenv("WARREN_BROKER_PASSWORD", uri.Password)
	t.Setenv("WARREN_BROKER_VHOST", uri.Vhost)
	fromEnv, err := broker.FromEnv(t.Context())
	rt.Must(t, err)

	for name, b := range map[string]*broker.Conn{
		"several hosts":     rt.Dial(t, strings.Replace(url, live, dead+","+live, 1)),
		"several URLs":      rt.Dial(t, strings.Replace(url, live, dead, 1)+", "+url+"\n"),
		"fields":            rt.Dial(t, "", fromEnv),
		"fields over a URL": rt.Dial(t, "amqp://wrong:wrong@"+dead+"/wrong", fromEnv),
	} {
		if s := b.Status(); !s.Connected || s.Address != live || s.Version == "" {
			t.Errorf("%s: %+v", name, s)
		}
	}
}

// certificates writes a chain for 127.0.0.1 that serves as CA, server and client.
func certificates(t *testing.T) (certFile, keyFile string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rt.Must(t, err)
	sign := func(template, parent *x509.Certificate) []byte {
		template.SerialNumber, template.NotAfter = big.NewInt(time.Now().UnixNano()), time.Now().Add(time.Hour)
		template.NotBefore = time.Now().Add(-time.Hour)
		der, err := x509.CreateCertificate(rand.Reader, template, parent, &key.PublicKey, key)
		rt.Must(t, err)
		return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	}
	ca := &x509.Certificate{Subject: pkix.Name{CommonName: "test CA"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	caPEM := sign(ca, ca)
	leafPEM := sign(&x509.Certificate{Subject: pkix.Name{CommonName: "guest"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}, ca)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	rt.Must(t, err)
	dir := t.TempDir()
	certFile, keyFile = filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	rt.Must(t, os.WriteFile(certFile, append(leafPEM, caPEM...), 0o600))
	rt.Must(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o600))
	return certFile, keyFile
}

func TestTLSWithAClientCertificate(t *testing.T) {
	cert, key := certificates(t)
	address := fmt.Sprintf("127.0.0.1:%d", servers.FreePort())
	node := rt.Node(t, &servers.RabbitMQ{Config: fmt.Sprintf(`listeners.ssl.1 = %s
ssl_options.cacertfile = %s
ssl_options.certfile = %[2]s
ssl_options.keyfile = %s
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true`, address, cert, key)})

	rt.Eventually(t, "the TLS port is open", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	rt.Dial(t, fmt.Sprintf("amqps://%s/?cacertfile=%s&certfile=%[2]s&keyfile=%s", address, cert, key))
	b := rt.Dial(t, "", broker.Config{Addresses: []string{address}, Name: "billing", TLS: broker.TLS{CAFile: cert, CertFile: cert, KeyFile: key}})
	rt.Must(t, b.Publish(t.Context(), &broker.Message{Exchange: "amq.fanout", AllowUnroutable: true, Body: make([]byte, 1<<20)}))
	list, err := node.Ctl(t.Context(), "list_connections", "ssl", "client_properties")
	rt.Must(t, err)
	if !strings.Contains(list, "billing (publish)") || !strings.Contains(list, "billing (consume)") {
		t.Errorf("the connections are not named:\n%s", list)
	}

	if _, err := broker.Dial(t.Context(), "amqps://"+address, broker.Config{TLS: broker.TLS{CAFile: cert}}); !strings.Contains(fmt.Sprint(err), "certificate") {
		t.Errorf("without a client certificate: %v", err)
	}
}

func TestAPasswordInQuotesIsPointedOut(t *testing.T) {
	t.Parallel()
	_, err := broker.Dial(t.Context(), rt.URL(t), broker.Config{Password: `"guest"`, DialTimeout: rt.Patience})
	if !strings.Contains(fmt.Sprint(err), "the password is in quotes") {
		t.Error(err)
	}
}
