# Count interactions per user. Input lines are `user<TAB>anything`. Run with `map` or `reduce`.
require "zlib"

$stdin.binmode
$stdout.binmode

if ARGV[0] == "map"
  reducers = Integer(ENV["REDUCERS"])
  $stdin.each_line(chomp: true) do |line|
    user = line.partition("\t").first
    $stdout.write(Zlib.crc32(user) % reducers, "\t", user, "\n") unless user.empty?
  end
else
  $stdin.each_line(chomp: true).chunk(&:itself).each do |user, repeats|
    $stdout.write(user, "\t", repeats.size, "\n")
  end
end
