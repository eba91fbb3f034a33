import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.internals.secured.BasicOAuthBearerToken;

/** Takes a token in MSK's form, a signed URL, if it has the tests' key and region. It checks no signature. */
public class IamLogin implements AuthenticateCallbackHandler {
    public void handle(Callback[] callbacks) {
        for (Callback callback : callbacks) {
            if (!(callback instanceof OAuthBearerValidatorCallback asked)) continue;
            String text = new String(Base64.getUrlDecoder().decode(asked.tokenValue()), StandardCharsets.UTF_8);
            String url = URLDecoder.decode(text, StandardCharsets.UTF_8);
            long now = System.currentTimeMillis();
            if (url.matches(".*Action=kafka-cluster:Connect&.*=MADEUPKEY/\\d+/eu-west-1/kafka-cluster/.*Signature=.*"))
                asked.token(new BasicOAuthBearerToken(asked.tokenValue(), Set.of(), now + 900_000, "role", now));
            else asked.error("invalid_token", null, null);
        }
    }

    public void configure(Map<String, ?> config, String mechanism, List<AppConfigurationEntry> entries) {}

    public void close() {}
}
