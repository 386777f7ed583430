# ruby timers.rb         schedules two timers, and cancels one
# ruby timers.rb 8000    receives the other
require "json"
require "net/http"
require "openssl"
require "webrick"

def betimes(path, **body)
  headers = { "Content-Type" => "application/json", "Authorization" => "Bearer #{ENV["BETIMES_TOKEN"]}" }
  answer = Net::HTTP.post(URI(ENV.fetch("BETIMES_URL") + path), body.to_json, headers)
  JSON.parse(answer.body).tap { |json| raise json["detail"] unless answer.is_a?(Net::HTTPSuccess) }
end

def from_betimes?(request)
  id, time = request["webhook-id"], request["webhook-timestamp"]
  key = ENV.fetch("SECRET").delete_prefix("whsec_").unpack1("m")
  expected = "v1," + OpenSSL::HMAC.base64digest("SHA256", key, "#{id}.#{time}.#{request.body}")
  (Time.now.to_i - time.to_i).abs < 300 &&
    request["webhook-signature"].to_s.split.any? { |signature| OpenSSL.secure_compare(expected, signature) }
end

if ARGV.empty?
  %w[farm mill].each { |house| betimes("/v1/jobs", task: "build", delay: 2, key: "v7:#{house}", payload: { house: house }) }
  puts "#{betimes("/v1/jobs/cancel", key: "v7:mill")["remaining"]} s were left"
else
  server = WEBrick::HTTPServer.new(BindAddress: "127.0.0.1", Port: ARGV[0])
  server.mount_proc("/") do |request, response|
    next response.status = 401 unless from_betimes?(request)
    warn "finished the #{JSON.parse(request.body)["data"]["house"]}"
  end
  server.start
end
